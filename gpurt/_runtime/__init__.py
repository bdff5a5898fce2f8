"""What is written once for every vendor, with no ctypes."""
