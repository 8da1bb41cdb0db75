"""Counting and timing system calls, for bpfbench."""
