"""What CUDA, HIP and MUSA share."""
