"""The operating system's view of all vendors' GPUs. It needs no vendor library, tool or root."""
