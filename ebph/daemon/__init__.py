"""The daemon: its start and stop, its socket, and the one list of features."""
