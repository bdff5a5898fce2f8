"""Pythons for other systems, and what runs them."""

import functools
import os
import re
import shutil
import subprocess
import textwrap
from dataclasses import dataclass
from pathlib import Path

from tests.rigs.rig import build, cached
from tests.support import child, components

DRIVER = Path(__file__).with_name("driver.c")
# Not the display class's own key, which Wine empties whenever a program opens its desktop.
DRIVERS = "{00000000-0000-0000-0000-000000000001}"
WINE = {"wine": "wine wine64", "x86_64-w64-mingw32-gcc": "gcc-mingw-w64-x86-64-win32"}
QEMU = {"qemu-aarch64": "qemu-user", "aarch64-linux-gnu-gcc": "gcc-aarch64-linux-gnu libc6-dev-arm64-cross"}


def require(programs: dict[str, str]) -> None:
    """Debian's packages, by a program that each brings. Only in CI, as root, are missing ones installed."""
    missing = " ".join(packages for program, packages in programs.items() if not shutil.which(program))
    if missing and os.environ.get("CI") and os.geteuid() == 0:
        with components.locked(components.CACHE / "locks" / "apt"):
            for arguments in (["update"], ["install", "-y", "--no-install-recommends", *missing.split()]):
                subprocess.run(["apt-get", "-qq", *arguments], check=True, stdin=subprocess.DEVNULL)
    elif missing:
        components.skip_or_fail(f"apt-get install --no-install-recommends {missing}")


def on_z(path: Path | str) -> str:
    """Wine shows Linux's files as this drive."""
    return "Z:" + str(path).replace("/", "\\")


@dataclass(frozen=True)
class Card:
    """What Device Manager knows of a GPU."""

    vendor: int
    device: int
    name: str = "A GPU"
    service: str | None = None
    version: str | None = None
    memory: int | bytes | None = None
    problem: int | None = None
    bus: int | None = 1
    pci_class: str = "0300"

    def registry_text(self, number: int) -> str:
        root = r"HKEY_LOCAL_MACHINE\SYSTEM\CurrentControlSet"
        display = "{4d36e968-e325-11ce-bfc1-08002be10318}"
        instance = (
            rf"{root}\Enum\PCI\VEN_{self.vendor:04X}&DEV_{self.device:04X}&SUBSYS_00000000&REV_A1\{number}"
        )
        compatible = f"PCI\\VEN_{self.vendor:04X}\0PCI\\CC_{self.pci_class}\0\0".encode("utf-16-le")
        lines = [f"[{instance}]", f'"ClassGUID"="{display}"', f'"DeviceDesc"="{self.name}"']
        lines += [f'"CompatibleIDs"=hex(7):{compatible.hex(",")}']
        if self.service:
            lines += [f'"Service"="{self.service}"', rf'"Driver"="{DRIVERS}\\10{number:02}"']
            lines += [rf"[{root}\Control\Class\{DRIVERS}\10{number:02}]", f'"DriverVersion"="{self.version}"']
        if isinstance(self.memory, bytes):
            lines += [f'"HardwareInformation.qwMemorySize"=hex:{self.memory.hex(",")}']
        elif self.memory:
            lines += [
                f'"HardwareInformation.qwMemorySize"=hex(b):{self.memory.to_bytes(8, "little").hex(",")}'
            ]
        for group, key, value in (
            ("a45c254e-df1c-4efd-8020-67d146a850e0", 23, self.bus),
            ("a45c254e-df1c-4efd-8020-67d146a850e0", 30, 0),
            ("4340a6c5-93fa-4706-972c-7b648008a5a7", 3, self.problem),
        ):
            if value is not None:
                lines += [rf"[{instance}\Properties\{{{group}}}\{key:04X}]"]
                lines += [f"@=hex(ffff0007):{value.to_bytes(4, 'little').hex(',')}"]
        return "\n".join(lines)


class Windows:
    """A Windows CPython in a Wine prefix of its own. The drivers are in System32, as on Windows."""

    def __init__(self, folder: Path) -> None:
        require(WINE)
        self.folder = folder
        self.home = components.path("python-for-windows")
        self._env = {
            "WINEPREFIX": folder / "prefix",
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",
            "LC_ALL": "C.UTF-8",
            "DISPLAY": None,
            "PYTHONPATH": on_z(child.ROOT),
            "PYTHONPYCACHEPREFIX": on_z(folder / "bytecode"),
            "WINEPATH": on_z(self.home / "Library/bin"),
        } | dict.fromkeys(child.no_gpu())
        self._dll = folder / "driver.dll"
        build("x86_64-w64-mingw32-gcc", "-shared", "-static", DRIVER, "-o", self._dll)
        (folder / "prefix").mkdir()
        self._quietly("wineserver", "-p120")  # it lingers that long, and so ends even if the tests are killed
        self._quietly("wineboot", "-i")
        self._import(
            '[HKEY_CURRENT_USER\\Software\\Wine]\n"Version"="win10"\n'
            # Otherwise a crash starts Wine's debugger.
            '[HKEY_LOCAL_MACHINE\\Software\\Microsoft\\Windows NT\\CurrentVersion\\AeDebug]\n"Debugger"=""'
        )

    def _quietly(self, *command: object) -> None:
        """On no pipe, which Wine's lasting processes would hold open."""
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(list(map(str, command)), env=self.environment(), check=True, timeout=600, **quiet)

    def _import(self, text: str) -> None:
        path = self.folder / "keys.reg"
        path.write_text(f"Windows Registry Editor Version 5.00\n\n{text}\n", encoding="utf-16")
        self._quietly("wine", "reg", "import", on_z(path))

    def environment(self, env=None) -> dict[str, str]:
        return child.environment(self._env, env)

    def equip(self, *cards: Card, libraries: tuple[str, ...] = ()) -> None:
        removal = r"[-HKEY_LOCAL_MACHINE\SYSTEM\CurrentControlSet\Enum\PCI]"
        classes = r"HKEY_LOCAL_MACHINE\SYSTEM\CurrentControlSet\Control\Class"
        removal += rf"{chr(10)}[-{classes}\{DRIVERS}]"
        self._import("\n".join([removal, *(card.registry_text(n) for n, card in enumerate(cards))]))
        for name in ("nvcuda.dll", "amdhip64_7.dll"):
            path = self.folder / "prefix/drive_c/windows/system32" / name
            shutil.copy(self._dll, path) if name in libraries else path.unlink(missing_ok=True)

    def start(self, program: Path | str, *arguments: object, env=None, **options) -> subprocess.Popen:
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
        command = ["wine", str(program), *map(str, arguments)]
        return subprocess.Popen(command, env=self.environment(env), encoding="cp1252", **streams)

    def execute(self, program: Path | str, *arguments: object, **options) -> subprocess.CompletedProcess:
        with self.start(program, *arguments, **options) as process:
            try:
                out, err = process.communicate(timeout=600)
            finally:
                process.kill()
        err = re.sub(r"(?m)^wine: .*\n", "", err)  # Wine's own word on a crash, in whichever process
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def python(self, *arguments: object, **options) -> subprocess.CompletedProcess:
        return self.execute(self.home / "python.exe", *arguments, **options)

    def run(self, code: str, **options) -> str:
        done = self.python("-c", textwrap.dedent(code), **options)
        assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
        return done.stdout

    def stop(self) -> None:
        self._quietly("wineserver", "-k")
        self._quietly("wineserver", "-w")


@functools.cache
def arm() -> Path:
    """A folder with `python`, which starts an Arm CPython under qemu, and libcuda.so.1 for it."""
    require(QEMU)
    home = components.path("python-for-arm")
    # The kernel may not know Arm's programs, so the script has to be sys.executable for the children.
    qemu = 'qemu-aarch64 -L /usr/aarch64-linux-gnu -0 "$0"'
    script = f'#!/bin/sh\nPYTHONHOME={home} exec {qemu} {home}/bin/python3.11 "$@"\n'

    def make(folder: Path) -> None:
        (folder / "python").write_text(script)
        (folder / "python").chmod(0o755)
        build("aarch64-linux-gnu-gcc", "-shared", "-fPIC", DRIVER, "-o", folder / "libcuda.so.1")

    return cached("arm", [script, DRIVER], make)


DEVICE_API = """
import gpurt
with gpurt.device(1), gpurt.profiler(), gpurt.profiler_range("step"):
    gpurt.synchronize()
    inside = gpurt.current_device()
    back = bytearray(4)
    with gpurt.stream(gpurt.Stream()) as stream:
        memory = gpurt.malloc(4)
        gpurt.copy(memory, b"data"), gpurt.copy(back, memory), stream.synchronize()
    print(inside, gpurt.memory_info().free >> 30, back.decode())
print(gpurt.current_device(), gpurt.device_count(), gpurt.properties(1).arch, gpurt.api_version())
"""
DEVICE_API_PRINTS = "1 11 data\n0 2 sm_89 (13, 0)\n"
