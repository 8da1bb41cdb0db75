"""The formats in which firewalls, web servers and feeds write lists of addresses."""
