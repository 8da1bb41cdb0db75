"""Jails: log sources, filters and counting."""
