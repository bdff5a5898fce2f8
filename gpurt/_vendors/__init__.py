"""One folder for each vendor. The rest of gpurt reaches them through this table alone."""

from .._backend.vendor import Vendor
from .._core.platforms import PLATFORMS
from .amd.vendor import Amd
from .intel.vendor import Intel
from .mthreads.vendor import MooreThreads
from .nvidia.vendor import Nvidia

VENDORS: dict[str, Vendor] = {
    "cuda": Nvidia(PLATFORMS["cuda"]),
    "hip": Amd(PLATFORMS["hip"]),
    "musa": MooreThreads(PLATFORMS["musa"]),
    "xpu": Intel(PLATFORMS["xpu"]),
}
