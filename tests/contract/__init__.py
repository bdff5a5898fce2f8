"""What every platform promises. It runs on the stand-ins and the simulator, and with --hardware on GPUs."""
