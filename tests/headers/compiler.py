"""Asks a C compiler what a header declares: types from its debug information, and constants from its data."""

import ctypes
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from tests.headers import shapes
from tests.headers.elf import debug_entries
from tests.support import components


@dataclass
class Declarations:
    """What gpurt declares, or what a header does, under the vendor's names."""

    functions: list[tuple[str, shapes.Shape]] = field(default_factory=list)
    structs: list[tuple[str, shapes.Shape]] = field(default_factory=list)
    constants: list[tuple[str, int | bytes]] = field(default_factory=list)

    def names(self) -> set[str]:
        return {name for name, _ in self.functions + self.structs + self.constants}

    def disagreements(self, theirs: "Declarations") -> list[str]:
        """How these differ from the vendor's. Names that the vendor's lack are left out."""
        types, values = dict(theirs.functions + theirs.structs), dict(theirs.constants)
        faults = [
            fault
            for name, shape in self.functions + self.structs
            if name in types
            for fault in shapes.differences(shape, types[name], name)
        ]
        faults += [
            f"{name}: declared as {value!r}, but the header has {values[name]!r}"
            for name, value in self.constants
            if name in values and value != values[name]
        ]
        return sorted(set(faults))


@dataclass(frozen=True)
class Header:
    component: str
    source: str
    """The C text that includes it."""

    def read(self, wanted: Declarations) -> Declarations:
        """This header's own version of each wanted name that it has."""
        preprocessed = self.compile(self.source, "-E", "-dD", "-P")
        macros = set(re.findall(r"^#define (\w+)", preprocessed, re.MULTILINE))
        words = set(re.findall(r"\w+", re.sub(r'^#.*|"[^"\n]*"', "", preprocessed, flags=re.MULTILINE)))
        types = {name for name, _ in wanted.functions + wanted.structs} & words
        constants = {name: value for name, value in wanted.constants if name in words | macros}

        lines = [self.source]
        # dlsym sees no macro: cuMemAlloc must mean the export of that name, and not cuMemAlloc_v2.
        lines += [f"#undef {name}\n__typeof__({name}) *type_of_{name};" for name in types]
        for name, value in constants.items():
            c_type = "const char *" if isinstance(value, bytes) else "long long"
            lines.append(f"{c_type} value_of_{name} = ({c_type})({name});")

        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "declarations.so")
            self.compile("\n".join(lines), "-g", "-shared", "-fPIC", "-o", str(library))
            loaded = ctypes.CDLL(str(library))
            found = Declarations(constants=[(n, _value(loaded, n, like)) for n, like in constants.items()])
            for name, entry in debug_entries(library, "DW_TAG_variable"):
                if name.startswith("type_of_"):
                    shape = shapes.from_dwarf(entry).target
                    group = found.functions if shape.kind == "function" else found.structs
                    group.append((name.removeprefix("type_of_"), shape))
            return found

    def compile(self, source: str, *options: str) -> str:
        compiler = shlex.split(os.environ.get("CC", "cc"))
        if not shutil.which(compiler[0]):
            components.skip_or_fail("the header checks need a C compiler: install gcc or clang, or set CC")
        command = [*compiler, "-w", f"-I{components.path(self.component)}", *options, "-xc", "-"]
        done = subprocess.run(command, input=source, capture_output=True, text=True)
        assert done.returncode == 0, f"{self.component} does not compile:\n{done.stderr}"
        return done.stdout


@dataclass(frozen=True)
class DebugInformation:
    """Stands for a header that no package has: the types that the vendor's compiler recorded in a library."""

    component: str

    @property
    def library(self) -> Path:
        (library,) = components.path(self.component).iterdir()
        return library

    def read(self, wanted: Declarations) -> Declarations:
        names = wanted.names()
        typedefs = debug_entries(self.library, "DW_TAG_typedef")
        return Declarations(structs=[(n, shapes.from_dwarf(entry)) for n, entry in typedefs if n in names])


def _value(library: ctypes.CDLL, name: str, like: int | bytes) -> int | bytes:
    if isinstance(like, bytes):
        return ctypes.c_char_p.in_dll(library, f"value_of_{name}").value
    return (ctypes.c_longlong if like < 0 else ctypes.c_ulonglong).in_dll(library, f"value_of_{name}").value
