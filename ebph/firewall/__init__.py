"""The firewall: address lists and packet rules, in a filter that other features add stages to."""
