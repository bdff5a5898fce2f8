"""One small API over the CUDA, HIP, MUSA and Level Zero drivers.

The names here act on the selected platform. `gpurt.cuda`, `.hip`, `.musa` and `.xpu` offer the same for
one platform each. Importing loads no driver.
"""

from ._api.namespace import populate as _populate

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import cuda as cuda
    from . import hip as hip
    from . import musa as musa
    from . import testing as testing
    from . import toolchain as toolchain
    from . import xpu as xpu
    from ._api.names import *  # noqa: F403
    from ._probe.probe import probe as probe
    from ._report.machine import Machine as Machine
    from ._selection import collective_backend as collective_backend
    from ._selection import device_for_local_rank as device_for_local_rank
    from ._selection import local_rank as local_rank
    from ._selection import resolve as resolve
    from ._selection import visibility_env as visibility_env
    from ._selection.platform import available_platforms as available_platforms
    from ._selection.platform import platform as platform
    from ._vendors.architectures import architecture as architecture

    name: str
del TYPE_CHECKING

_populate(globals(), None)
