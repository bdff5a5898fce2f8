"""One small API over the CUDA, HIP, MUSA and Level Zero drivers.

The names here act on the selected platform. `gpurt.cuda`, `.hip`, `.musa` and `.xpu` offer the same for
one platform each. Importing loads no driver.
"""

import sys as _sys

if _sys.version_info < (3, 10):  # noqa: UP036
    raise ImportError("gpurt needs Python 3.10 or later, and this is Python " + _sys.version.split()[0])

from . import cuda as cuda
from . import hip as hip
from . import musa as musa
from . import xpu as xpu
from ._api.namespace import populate as _populate
from ._core import VERSION as _VERSION

__version__ = _VERSION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import testing as testing
    from . import toolchain as toolchain
    from ._api.top_level import *  # noqa: F403
del TYPE_CHECKING

_populate(globals(), None)
