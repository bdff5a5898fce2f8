"""Unpacks packages from PyPI, conda-forge and Debian into a folder. Nothing is installed or run."""

import asyncio
import contextlib
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path


class FetchError(Exception):
    """A package could not be had. The text says why, and what to install."""


@contextlib.contextmanager
def locked(lock: Path) -> Iterator[None]:
    """Holds an exclusive lock on a file, against other processes that share the cache."""
    import fcntl

    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _run(*command: object, cwd: Path | None = None) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=cwd, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise FetchError(f"{Path(words[0]).name} failed: {done.stderr.strip()[-600:]}")
    return done.stdout


@dataclass(frozen=True)
class PyPI:
    """Wheels, without their dependencies."""

    packages: tuple[str, ...]

    def unpack(self, tree: Path, scratch: Path, shared: Path) -> None:
        # The wheels are only read, so ask for the same files whichever Python is running.
        tags = ("manylinux1", "manylinux2010", "manylinux2014", "manylinux_2_27", "manylinux_2_28")
        options = ["--no-deps", "--only-binary=:all:", "--no-cache-dir", "--python-version=3.11"]
        options += [f"--platform={tag}_x86_64" for tag in tags]
        _run(sys.executable, "-m", "pip", "download", *options, "--dest", scratch, *self.packages)
        for wheel in sorted(scratch.glob("*.whl")):
            with zipfile.ZipFile(wheel) as archive:
                # Triton's compiler is most of a gigabyte, and only the headers beside it are wanted.
                largest = 10_000_000 if wheel.name.startswith("triton") else sys.maxsize
                archive.extractall(tree, [m for m in archive.infolist() if m.file_size < largest])


@dataclass(frozen=True)
class PyPISource:
    """One project's source archive, for its tests and examples. pip runs the build step that names it."""

    package: str

    def unpack(self, tree: Path, scratch: Path, shared: Path) -> None:
        options = ["--no-deps", f"--no-binary={self.package.partition('=')[0]}", "--no-cache-dir"]
        _run(sys.executable, "-m", "pip", "download", *options, "--dest", scratch, self.package)
        _run("tar", "-xf", *scratch.glob("*.tar.gz"), "-C", tree, "--strip-components=1")


@dataclass(frozen=True)
class CondaForge:
    """Packages with their dependencies, which find each other through relative run paths."""

    packages: tuple[str, ...]
    subdir: str = field(default="", repr=False)
    """Another system's, such as win-64."""

    def unpack(self, tree: Path, scratch: Path, shared: Path) -> None:
        try:
            import rattler
        except ImportError:
            raise FetchError("its client is missing: pip install py-rattler") from None

        async def install() -> None:
            records = await rattler.solve(
                ["conda-forge"],
                self.packages,
                gateway=rattler.Gateway(cache_dir=shared / "conda-index"),
                **self.target(rattler),
            )
            records = [record for record in records if self.takes(record.name.normalized)]
            platform = {"platform": rattler.Subdir(self.subdir)} if self.subdir else {}
            await rattler.install(
                records, tree, scratch, execute_link_scripts=False, show_progress=False, **platform
            )

        try:
            asyncio.run(install())
        except Exception as error:  # rattler's errors share no base class
            raise FetchError(f"py-rattler failed: {error}") from error

    def takes(self, name: str) -> bool:
        return True

    def target(self, rattler) -> dict[str, object]:
        if not self.subdir:
            return {"virtual_packages": rattler.VirtualPackage.detect()}
        has = (
            {"__win": "10"}
            if self.subdir.startswith("win")
            else {"__unix": "0", "__linux": "6", "__glibc": "2.36"}
        )
        virtual = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in has.items()
        ]
        return {"platforms": [self.subdir, "noarch"], "virtual_packages": virtual}


class CondaForgeAlone(CondaForge):
    """Packages without their dependencies, for the headers of a library that is itself huge."""

    def takes(self, name: str) -> bool:
        return any(package.startswith(f"{name}==") for package in self.packages)


@dataclass(frozen=True)
class Debian:
    """Packages of one Debian release, without their dependencies.

    A Debian mirror keeps only the current version of a package, so the pin is the release.
    apt works in a private state folder: it needs no root and leaves the machine's own lists alone.
    """

    release: str
    """Or several, with spaces between. A package from any but the first is written `name/release`."""
    packages: tuple[str, ...]
    following: str = field(default="", repr=False)
    """A pattern for the dependencies to fetch as well, where their names hold a version that moves."""

    def has_changed(self) -> str:
        return (
            f"Debian's {self.release} has probably changed: update its entry in tests/support/components.py"
        )

    def unpack(self, tree: Path, scratch: Path, shared: Path) -> None:
        keyring = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
        if not (shutil.which("apt-get") and shutil.which("dpkg-deb") and keyring.exists()):
            raise FetchError("install apt, dpkg and debian-archive-keyring")
        state = scratch / "apt"
        state.mkdir()
        # A release's lists take seconds to fetch and unpack, so its components share them.
        lists = shared / "apt-lists" / self.release.replace(" ", "+")
        (lists / "partial").mkdir(parents=True, exist_ok=True)
        source = f"deb [arch=amd64 signed-by={keyring}] {_debian_mirror()}"
        (state / "sources.list").write_text(
            "".join(f"{source} {name} main\n" for name in self.release.split())
        )
        (state / "status").touch()
        (state / "apt.conf").write_text(
            "#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n"
        )
        settings = {
            "Dir::Etc::sourcelist": state / "sources.list",
            "Dir::Etc::sourceparts": "-",
            "Dir::Etc::preferences": "-",
            "Dir::Etc::preferencesparts": "-",
            "Dir::State::lists": lists,
            "Dir::State::status": state / "status",
            "Dir::Cache": state,
            "Acquire::Languages": "none",
        }
        apt = ["apt-get", "-c", state / "apt.conf", *(f"-o{key}={value}" for key, value in settings.items())]
        with locked(lists.with_name(f"{lists.name}.lock")):
            _run(*apt, "--error-on=any", "update")
        try:
            _run(*apt, "download", *self.packages, cwd=scratch)
            if self.following:
                needs = [_run("dpkg-deb", "--field", file, "Depends") for file in scratch.glob("*.deb")]
                _run(*apt, "download", *set(re.findall(self.following, " ".join(needs))), cwd=scratch)
        except FetchError as error:
            raise FetchError(f"{error}\n{self.has_changed()}") from None
        for package in sorted(scratch.glob("*.deb")):
            _run("dpkg-deb", "--extract", package, tree)


def _debian_mirror() -> str:
    """The mirror that this machine's apt is configured for."""
    if mirror := os.environ.get("GPURT_TEST_DEBIAN_MIRROR"):
        return mirror
    # --no-release-info also works before the machine's first `apt-get update`.
    listed = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)")
    releases = {"bullseye", "bookworm", "trixie", "forky", "stable", "testing", "unstable", "sid"}
    for uri, _, release in (line.partition(" ") for line in listed.splitlines()):
        if release in releases and (uri.rstrip("/").endswith("/debian") or uri.startswith("mirror+")):
            return uri
    raise FetchError("apt knows no Debian mirror here: set GPURT_TEST_DEBIAN_MIRROR to the address of one")
