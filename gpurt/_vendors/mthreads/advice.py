"""Remedies for Moore Threads' statuses."""

from ..cuda_like.advice import CudaLikeAdvice


class MooreThreadsAdvice(CudaLikeAdvice):
    sees_none = "Turn the IOMMU on, and check that `mthreads-gmi` lists it."
