"""Findings about environment variables, other than masks, that change what is reported."""

from __future__ import annotations

import os

from .._core.platforms import accepted_names, find
from .._report.machine import Finding

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    from .._core.platforms import Platform
    from .._report.machine import PlatformReport

_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
# By platform: the variable, the severity, and what it does.
_EFFECTS = {
    "cuda": (("CUDA_DEVICE_ORDER", "info", "decides how the devices are numbered"),),
    "hip": (
        ("HSA_XNACK", "info", "changes the xnack feature that the devices report"),
        ("GPU_DEVICE_ORDINAL", "warning", "hides nothing from HIP, which obeys HIP_VISIBLE_DEVICES"),
    ),
    "xpu": (
        ("ZE_FLAT_DEVICE_HIERARCHY", "info", "decides whether a device is a tile or a whole card"),
        ("ZE_ENABLE_PCI_ID_DEVICE_ORDER", "info", "decides how the devices are numbered"),
        ("ZE_ENABLE_ALT_DRIVERS", "info", "replaces the drivers that the Level Zero loader would find"),
        ("ZE_ENABLE_NULL_DRIVER", "warning", "makes the Level Zero loader show a device that is not real"),
        ("ONEAPI_DEVICE_SELECTOR", "warning", "filters devices for PyTorch and SYCL, but not for gpurt"),
    ),
}
_UNSET = "Unset it, unless that is what you want."


def variable_findings(platform: Platform) -> Iterator[Finding]:
    for variable, severity, effect in _EFFECTS.get(platform.name, ()):
        if value := os.environ.get(variable):
            yield Finding(severity, "variable-set", f"{variable}={value!r} {effect}", _UNSET)
    if platform.name == "hip":
        for variable in os.environ:
            if variable.rstrip("0123456789") in (_OVERRIDE, f"{_OVERRIDE}_"):  # a suffix names one node
                yield _override_finding(variable, os.environ[variable])


def _override_finding(variable: str, value: str) -> Finding:
    parts = value.split(".")
    if len(parts) == 3 and all(part.isascii() and part.isdigit() for part in parts):
        cause = f"{variable}={value!r} makes HIP report that architecture, whatever the GPU's own is"
        return Finding("warning", "arch-override", cause, f"{_UNSET} Code for another architecture can hang.")
    cause = f"{variable}={value!r} is malformed, which stops HIP from finding any GPU"
    return Finding("error", "bad-variable", cause, "Unset it, or give three decimal numbers, as in 11.0.0.")


def sysroot_findings() -> Iterator[Finding]:
    root = os.environ.get("GPURT_SYSROOT")
    if root and not os.path.isdir(root):
        cause = f"GPURT_SYSROOT={root!r} is not a folder, so the OS scan saw nothing"
        yield Finding(
            "error", "bad-variable", cause, "Unset it, or name the folder that holds sys, proc and dev."
        )


def selection_findings(reports: Mapping[str, PlatformReport]) -> Iterator[Finding]:
    forced = os.environ.get("GPURT_PLATFORM", "").strip()
    if not forced:
        return
    platform = find(forced)
    if platform is None and forced.lower() != "cpu":
        cause = f"GPURT_PLATFORM={forced!r} names no platform"
        yield Finding("error", "bad-variable", cause, f"Unset it, or use cpu or one of {accepted_names()}.")
    elif platform and reports[platform.name].status in ("ok", "skipped"):
        yield Finding("info", "variable-set", f"GPURT_PLATFORM={forced!r} selects {platform.name}", _UNSET)
    else:
        yield Finding(
            "warning", "variable-set", f"GPURT_PLATFORM={forced!r} leaves gpurt with no GPU", _UNSET
        )
