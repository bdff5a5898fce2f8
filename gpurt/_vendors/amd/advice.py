"""Remedies for AMD's statuses, and what its variables do."""

from collections.abc import Iterator, Mapping

from ..._backend.advice import UNSET
from ..._core.failure import Failure
from ..cuda_like.advice import CudaLikeAdvice
from ..cuda_like.statuses import CUDA_ERROR_LAUNCH_FAILED

_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


class AmdAdvice(CudaLikeAdvice):
    by_operation = dict(CudaLikeAdvice.by_operation) | {
        ("launch", CUDA_ERROR_LAUNCH_FAILED): (  # HIP gives this one status for both
            "The block may exceed the kernel's launch bounds. If not, an earlier kernel crashed, "
            "and the process has to restart."
        )
    }
    sees_none = "Use a ROCm release that supports its architecture: HIP leaves out those it does not know."
    variables = (
        ("HSA_XNACK", "info", "changes the xnack feature that the devices report"),
        ("GPU_DEVICE_ORDINAL", "warning", "hides nothing from HIP, which obeys HIP_VISIBLE_DEVICES"),
    )

    def on_variables(self, environ: Mapping[str, str]) -> Iterator[tuple[str, Failure]]:
        yield from super().on_variables(environ)
        for variable in environ:
            if variable.rstrip("0123456789") in (_OVERRIDE, f"{_OVERRIDE}_"):  # a suffix names one node
                yield _on_override(variable, environ[variable])


def _on_override(variable: str, value: str) -> tuple[str, Failure]:
    parts = value.split(".")
    if len(parts) == 3 and all(part.isascii() and part.isdigit() for part in parts):
        cause = f"{variable}={value!r} makes HIP report that architecture, whatever the GPU's own is"
        return "warning", Failure("arch-override", cause, f"{UNSET} Code for another architecture can hang.")
    cause = f"{variable}={value!r} is malformed, which stops HIP from finding any GPU"
    return "error", Failure("bad-variable", cause, "Unset it, or give three decimal numbers, as in 11.0.0.")
