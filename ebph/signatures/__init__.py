"""Signatures in the syntax of Snort and Suricata, and the users' own modules. Private."""
