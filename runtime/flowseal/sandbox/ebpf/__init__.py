"""The eBPF layer: cgroup programs that hold a sandbox's IP traffic to its own namespace."""
