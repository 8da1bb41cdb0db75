"""ebpH's access to the kernel: the only code that touches BCC, libbpf, BTF or perf events."""
