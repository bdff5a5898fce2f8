"""One small API over the CUDA, HIP, MUSA and Level Zero drivers.

The names here act on the selected platform. `gpurt.cuda`, `.hip`, `.musa` and `.xpu` offer the same for
one platform each. Importing loads no driver.
"""

from gpurt._namespace import populate as _populate

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpurt import cuda as cuda
    from gpurt import hip as hip
    from gpurt import musa as musa
    from gpurt import testing as testing
    from gpurt import toolchain as toolchain
    from gpurt import xpu as xpu
    from gpurt._architecture import architecture as architecture
    from gpurt._choosing import collective_backend as collective_backend
    from gpurt._choosing import device_for_local_rank as device_for_local_rank
    from gpurt._choosing import local_rank as local_rank
    from gpurt._choosing import resolve as resolve
    from gpurt._choosing import visibility_env as visibility_env
    from gpurt._machine.probing import probe as probe
    from gpurt._machine.report import Machine as Machine
    from gpurt._names import *  # noqa: F403
    from gpurt._runtime.selection import available_platforms as available_platforms
    from gpurt._runtime.selection import platform as platform

    name: str
del TYPE_CHECKING

_populate(globals(), None)
