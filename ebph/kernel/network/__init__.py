"""The packet filter, its stages and its hooks, and what netlink says of the network."""
