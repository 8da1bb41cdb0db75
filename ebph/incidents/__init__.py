"""Incidents: the alerts that have one cause, as people read, accept and are told of them."""
