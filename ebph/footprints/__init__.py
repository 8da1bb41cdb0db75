"""Footprints: what each service runs, opens and connects to."""
