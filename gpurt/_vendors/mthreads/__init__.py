"""Moore Threads."""
