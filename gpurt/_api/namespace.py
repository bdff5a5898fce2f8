"""Gives `gpurt` and each platform's module their names. Each is imported on first use, so pay as you go."""

from __future__ import annotations

import sys
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_DEVICE_CALLS = (
    "api_version attribute available can_access_peer compute_capability current_device device device_count "
    "is_initialized library_path memory_info profiler profiler_range profiler_start profiler_stop properties "
    "set_device synchronize"
)
_WORK = (
    "Buffer Event Graph Stream buffer_stats capture copy current_stream default_stream load_module malloc "
    "malloc_async malloc_host memset set_stream stream"
)
_ERRORS = (
    "DriverError Error ForkError InvalidDeviceError NotAvailableError NotSupportedError OutOfMemoryError"
)
# A module, and the names that come from it. One with a function `export` makes them for each platform.
_EVERYWHERE = {
    "_api.devices": _DEVICE_CALLS,
    "_api.execution": _WORK,
    "_core.device_spec": "DeviceSpec",
    "_core.properties": "Properties",
    "_core.errors": _ERRORS,
}
_TOP_LEVEL_ONLY = {
    "_selection.platform": "available_platforms platform",
    "_selection": "collective_backend device_for_local_rank local_rank resolve visibility_env",
    "_probe.probe": "probe",
    "_report.machine": "Machine",
    "_vendors.architectures": "architecture",
}
_SUBMODULES = ("cuda", "hip", "musa", "xpu", "testing", "toolchain")


def import_module(name: str) -> Any:
    __import__(name)  # `importlib` is slow to import
    return sys.modules[name]


def populate(namespace: dict[str, Any], platform: str | None) -> None:
    """Set up the module whose globals these are. A `platform` of None is the top level."""
    sources = _EVERYWHERE if platform else _EVERYWHERE | _TOP_LEVEL_ONLY
    homes = {name: home for home, names in sources.items() for name in names.split()}
    submodules = () if platform else _SUBMODULES

    def find(name: str) -> Any:
        if name in submodules:
            return import_module(f"gpurt.{name}")
        if name == "name":  # a platform's module has its own; the top level's follows the selection
            return find("platform")().name
        if name not in homes:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        home = import_module(f"gpurt.{homes[name]}")
        value = home.export(name, platform) if hasattr(home, "export") else getattr(home, name)
        return namespace.setdefault(name, value)

    def names() -> list[str]:
        return sorted(
            {*homes, *submodules, *(name for name in namespace if name[:2] == "__" or name == "name")}
        )

    namespace.update(__getattr__=find, __dir__=names, __all__=sorted(homes))


def _forget_abandoned_imports() -> None:
    """In a forked child, nobody finishes another thread's import, and Python would wait for it for ever.

    Only what gpurt may have been importing is begun anew: its own modules and the standard ones.
    """
    locks = getattr(sys.modules.get("_frozen_importlib"), "_module_locks", {})
    for name, reference in list(locks.items()):
        package, lock = name.partition(".")[0], reference()
        if (package == "gpurt" or package in sys.stdlib_module_names) and lock and lock.owner != get_ident():
            del locks[name]
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                del sys.modules[name]


if hasattr(sys.modules.get("posix"), "register_at_fork"):  # `os` may not have been imported yet
    sys.modules["posix"].register_at_fork(after_in_child=_forget_abandoned_imports)
