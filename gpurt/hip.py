"""AMD's GPUs, through libamdhip64."""

from gpurt._namespace import populate as _populate

name = "hip"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpurt._names import *  # noqa: F403
del TYPE_CHECKING

_populate(globals(), name)
