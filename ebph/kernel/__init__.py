"""Private: the only code that touches BCC, libbpf, BTF or perf events."""
