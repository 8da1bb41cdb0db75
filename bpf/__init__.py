"""Private: the BPF sources, as package data."""
