"""Stubs for the vendors' libraries that a package links to, but that the tests never call."""

import re
import subprocess
from collections import defaultdict
from pathlib import Path

from tests.rigs.rig import build

_VENDORS = r"_*(?:cu|nv|nccl|hip|roc|rccl)"
# gpurt finds these, and marks its ranges with them.
_HARMLESS = ("roctx", "roctracer")


def write(package: Path, folder: Path, real: list[Path]) -> None:
    """One library under every name that the package needs. What the real libraries have is left to them."""
    binaries = list(package.parent.glob(f"{package.name}*/**/*.so"))
    defined = _symbols("--defined-only", [*binaries, *real])
    missing = defaultdict(list)  # by the version that is asked for
    for name, version in _symbols("--undefined-only", binaries).items():
        if re.match(_VENDORS, name) and name not in defined:
            missing[version].append(name)

    source, script, library = (folder / f"{package.name}-stubs.{suffix}" for suffix in ("c", "map", "so"))
    functions = "".join(_stub(name) for names in missing.values() for name in names)
    source.write_text(f"#include <stdio.h>\n#include <stdlib.h>\n{functions}")
    versions = [f"{version} {{ {'; '.join(names)}; }};" for version, names in missing.items() if version]
    script.write_text("\n".join([*versions, "STUBS {};"]))
    build(
        "gcc",
        "-shared",
        "-fPIC",
        source,
        f"-Wl,--no-as-needed,--version-script={script}",
        *real,
        "-o",
        library,
    )

    needed = re.findall(rf"NEEDED.*\[(lib{_VENDORS}.*)\]", _output("readelf", "--dynamic", *binaries))
    for name in set(needed) - {path.name for path in real}:
        (folder / name).symlink_to(library.name)


def _stub(name: str) -> str:
    body = "return 0;" if name.startswith(_HARMLESS) else f'fputs("only a stub: {name}\\n", stderr); abort();'
    return f"int {name}() {{ {body} }}\n"


def _symbols(which: str, files: list[Path]) -> dict[str, str]:
    """Each name, with its version or an empty string."""
    return dict(re.findall(r" [A-Z] (\w+)@*(\S*)", _output("nm", "--dynamic", which, *files)))


def _output(*command: object) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
