"""Asking drivers what they see, in child processes, and explaining the answers."""
