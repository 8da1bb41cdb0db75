"""Compiling BPF code, and loading, pinning and reading what it declares."""
