"""Jails, which count failures in logs and reports, and ban the addresses that fail too often."""
