"""Remedies for Moore Threads' statuses."""

from ..._backend.advice import REINSTALL
from ..._system import WINDOWS
from ..cuda_like.advice import CudaLikeAdvice
from ..nvidia.advice import DRIVER_API_REMEDIES


class MooreThreadsAdvice(CudaLikeAdvice):
    by_status = DRIVER_API_REMEDIES
    sees_none = REINSTALL if WINDOWS else "Turn the IOMMU on, and check that `mthreads-gmi` lists it."
