"""Matching packets against Snort and Suricata rules, and against the user's own modules."""
