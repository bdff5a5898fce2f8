"""What the machine has: the OS scan, the child probe, findings and the wheel choice."""
