"""Builds small extensions through setuptools, in this process."""

from pathlib import Path

import setuptools

from gpurt.toolchain import BuildExtension

AWKWARD = 'it\'s a "q" $HOME `id` c,d \\ 日本 #%'


def write(root: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")


def snapshot(root: Path) -> dict[Path, tuple[int, bytes]]:
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in root.rglob("*") if path.is_file()}


def build(folder: Path, extension: setuptools.Extension, **settings) -> Path:
    """Gives the path of the library."""
    command = BuildExtension(setuptools.Distribution({"ext_modules": [extension]}))
    command.build_temp, command.build_lib = str(folder / "temp"), str(folder / "lib")
    vars(command).update(settings)
    command.ensure_finalized()
    command.run()
    return Path(command.get_ext_fullpath(extension.name))
