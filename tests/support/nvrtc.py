"""The real NVRTC, laid out as each of its installers does."""

import os
import shutil
from pathlib import Path

from tests.rigs.rig import cached
from tests.support import components

_LIBRARIES = {13: "libnvrtc", 11: "libnvrtc-11"}
_HEADERS = {13: "cuda-headers", 11: "cuda11-headers"}


def installed(major: int, libraries: str, headers: str | None, stem: str = "libnvrtc") -> Path:
    """A root with NVRTC and CUDA's headers in those folders. They are hard links, which look like copies."""
    library, include = components.path(_LIBRARIES[major]), components.path(_HEADERS[major])

    def make(root: Path) -> None:
        (root / libraries).mkdir(parents=True)
        for file in library.glob("lib*"):
            os.link(file, root / libraries / file.name.replace("libnvrtc.", f"{stem}."))
        if headers:
            shutil.copytree(include, root / headers, copy_function=os.link)

    return cached("nvrtc", [str(library), str(include), libraries, headers, stem], make)


def site(major: int = 13) -> Path:
    """A folder for `sys.path`, with NVIDIA's wheels in it."""
    if major == 13:
        return installed(13, "nvidia/cu13/lib", "nvidia/cu13/include")
    return installed(major, "nvidia/cuda_nvrtc/lib", "nvidia/cuda_runtime/include")


def python_path(*majors: int) -> dict[str, str]:
    """The variable under which a child finds gpurt and those wheels."""
    return {"PYTHONPATH": os.pathsep.join(map(str, [components.ROOT, *map(site, majors or [13])]))}
