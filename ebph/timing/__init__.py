"""bpfbench: counting and timing system calls. Private."""
