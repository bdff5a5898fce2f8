"""Moore Threads' GPUs, through libmusa."""

from gpurt._namespace import populate as _populate

name = "musa"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpurt._names import *  # noqa: F403
del TYPE_CHECKING

_populate(globals(), name)
