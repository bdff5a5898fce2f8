"""The operating system, with no vendor in it."""
