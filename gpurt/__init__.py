"""One small API over the CUDA, HIP, MUSA and Level Zero drivers."""

__version__ = "0.1.0"
