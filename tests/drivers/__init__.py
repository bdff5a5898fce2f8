"""What gpurt really asks of each driver, seen from inside the stand-ins."""
