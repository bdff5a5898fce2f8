"""What can be told of a platform's library without loading it."""

from __future__ import annotations

import os

from .._api.namespace import import_module
from .._report.machine import PlatformReport
from .._system.fallbacks import explain, files_on_disk
from .._system.loader import LibrarySpec, Search, damage, in_process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._core.platforms import Platform


def _spec(platform: Platform) -> LibrarySpec:
    spec: LibrarySpec = import_module(platform.driver_module).LIBRARY
    return spec


def loaded_copy(platform: Platform) -> str | None:
    """The copy that this process has mapped already, which the loader prefers to any other."""
    names = _spec(platform).plain_names
    if not names or os.environ.get(platform.library_variable):
        return None
    return next(filter(os.path.isabs, in_process(names)), None)


def candidates(platform: Platform) -> list[str]:
    """The files that the loader could try, each real file once."""
    paths = files_on_disk(_spec(platform), platform.library_variable)
    by_file: dict[str, str] = {}
    for path in paths or filter(None, [loaded_copy(platform)]):
        by_file.setdefault(os.path.realpath(path), path)
    return list(by_file.values())


def absence(platform: Platform) -> PlatformReport | None:
    """The answer where no file is worth a child: there is none, or each is plainly damaged."""
    search = Search(_spec(platform), platform.library_variable)
    for path in candidates(platform):
        reason = damage(path) if os.path.dirname(path) else None  # the system resolves a bare name
        if reason is None:
            return None
        search.failures[path] = reason
    return PlatformReport("no-library", detail=explain(search))
