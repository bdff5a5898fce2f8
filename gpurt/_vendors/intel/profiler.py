"""Intel's profiler hooks. A tool names its collector library in a variable, and listens through ITT."""

from __future__ import annotations

import ctypes
from ctypes import CFUNCTYPE, addressof, c_char_p, c_int, c_long, c_uint8, c_uint64, c_ulong, c_void_p

from ..._system import WINDOWS, native
from ..._system.loader import LibrarySpec, Returns, Search, bind
from .structs import plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..._backend.bindings import Table
    from ..._system.loader import Library

ITT_MAJOR = 3
ITT_MINOR = 0
_MAGIC = (0xED, 0xAB, 0xAB, 0xEC, 0x0D, 0xEE, 0xDA, 0x30)
_LAYOUT_DATE = 20250807
_CONTROL_GROUP, _STRUCTURE_GROUP, _ALL_GROUPS = 1 << 1, 1 << 12, -1
_MUTEX_WORDS = 6 if not WINDOWS and native.cpu_name() == "aarch64" else 5

itt_id = plain("__itt_id", ("d1", c_uint64), ("d2", c_uint64), ("d3", c_uint64))
itt_api_info = plain(
    "__itt_api_info",
    ("name", c_char_p),
    *[(name, c_void_p) for name in ("func_ptr", "init_func", "null_func")],
    ("group", c_int),
)
itt_global = plain(
    "__itt_global",
    ("magic", c_uint8 * 8),
    *[(name, c_ulong) for name in ("version_major", "version_minor", "version_build")],
    *[(name, c_long) for name in ("api_initialized", "mutex_initialized", "atomic_counter")],
    ("mutex", c_uint64 * _MUTEX_WORDS),
    *[(name, c_void_p) for name in ("lib", "error_handler", "dll_path_ptr", "api_list_ptr", "next")],
    *[(name, c_void_p) for name in ("thread_list", "domain_list", "string_list")],
    ("state", c_int),
    ("counter_list", c_void_p),
    ("ipt_collect_events", ctypes.c_uint),
    *[(name, c_void_p) for name in ("histogram_list", "counter_metadata_list")],
)

_NARROW = "A" if WINDOWS else ""
FUNCTIONS: Table = {
    "resume": ("__itt_resume", Returns(None)),
    "pause": ("__itt_pause", Returns(None)),
    "domain": ("__itt_domain_create" + _NARROW, Returns(c_void_p), c_char_p),
    "label": ("__itt_string_handle_create" + _NARROW, Returns(c_void_p), c_char_p),
    "begin": ("__itt_task_begin", Returns(None), c_void_p, itt_id, itt_id, c_void_p),
    "end": ("__itt_task_end", Returns(None), c_void_p),
}


class IttProfiler:
    def __init__(self) -> None:
        collector = LibrarySpec(linux_names=(), windows_names=(), required_symbol=None)
        library = next(Search(collector, "INTEL_LIBITTNOTIFY64").libraries(), None)
        self._hooks = _hooks_of(library) if library else {}
        has_ranges = all(self._hooks.get(name) for name in ("domain", "label", "begin", "end"))
        self._domain = has_ranges and self._hooks["domain"](b"gpurt")

    def set_collecting(self, on: bool) -> bool:
        if hook := self._hooks.get("resume" if on else "pause"):
            hook()
        return bool(hook)

    def push_range(self, name: bytes) -> None:
        if self._domain:
            self._hooks["begin"](self._domain, itt_id(), itt_id(), self._hooks["label"](name))

    def pop_range(self) -> None:
        if self._domain:
            self._hooks["end"](self._domain)


def _hooks_of(library: Library) -> dict[str, Any]:
    """Newer collectors must be introduced to each client, and then fill in its table of functions."""
    introduce = library.function("__itt_api_init")
    if not introduce:
        return {name: bind(library, row) for name, row in FUNCTIONS.items()}
    slots = {name: c_void_p() for name in FUNCTIONS}
    entries = (itt_api_info * (len(slots) + 1))()
    for entry, (name, slot) in zip(entries, slots.items(), strict=False):
        entry.name, entry.func_ptr = FUNCTIONS[name][0].encode(), addressof(slot)
        entry.group = _CONTROL_GROUP if name in ("resume", "pause") else _STRUCTURE_GROUP
    client = itt_global(_MAGIC, ITT_MAJOR, ITT_MINOR, _LAYOUT_DATE, mutex_initialized=1)
    client.lib, client.api_list_ptr = library.handle, addressof(entries)
    if WINDOWS:  # elsewhere a zeroed mutex is a valid one
        ctypes.CDLL("kernel32").InitializeCriticalSection(client.mutex)
    # The collector may use these until the process ends, which is after Python has.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((client, entries, slots)))
    introduce(ctypes.byref(client), _ALL_GROUPS)
    client.api_initialized = 1
    return {
        name: CFUNCTYPE(result.restype, *arguments)(address)
        for name, (_, result, *arguments) in FUNCTIONS.items()
        if (address := slots[name].value)
    }
