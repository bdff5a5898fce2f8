"""Guards, streams, memory, kernels, caching and argument checks, written once for every vendor."""
