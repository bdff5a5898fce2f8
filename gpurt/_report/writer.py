"""Writing the format-1 report, without what would identify a person, a host or a device."""

from __future__ import annotations

import json
import os
import re
import sys

from .. import __version__
from .._core.text import printable
from .machine import FORMAT, Machine

# Stock account and host names identify nobody, and replacing them would garble /dev/nvidia0 and the advice.
_STOCK_NAMES = {
    *("root", "user", "admin", "nobody", "localhost", "ubuntu", "debian", "fedora", "linux", "docker"),
    *("python", "gpu", "gpurt", "nvidia", "cuda", "amd", "rocm", "hip", "intel", "xpu", "musa", "mthreads"),
    *("jetson", "render", "video", "dev", "host"),
}
_UUID = re.compile(
    r"(?i)(?<=\b(?:GPU|MIG)-)(?:GPU-)?[0-9a-f][0-9a-f-]*\b|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
)
# Anyone's home: a colleague's, or under WSL the Windows account's, whose name may hold spaces.
_IN_HOMES = re.compile(r"([/\\](?:home|Users)[/\\]+)(?:[^/\\:;,'\"]+(?=[/\\])|[\w.-]*\w)")


def write_report(machine: Machine) -> str:
    public = Redactor()
    platforms = {
        name: {
            **vars(report),
            "library": report.library and public(report.library),
            "devices": [{**device.as_dict(), "uuid": None} for device in report.devices],
            "detail": report.detail and public(report.detail),
        }
        for name, report in machine.platforms.items()
    }
    document = {
        "format": FORMAT,
        "gpurt": __version__,
        "simulated": machine._simulated and public(machine._simulated),
        "system": machine._system,
        "cpu": machine._cpu,
        "environment": machine._environment,
        "gpus": [vars(gpu) for gpu in machine.gpus],
        "platforms": platforms,
        "findings": [
            {**vars(finding), "cause": public(finding.cause), "remedy": public(finding.remedy)}
            for finding in machine.findings
        ],
    }
    # Pure ASCII survives any console's code page.
    return json.dumps(document, indent=2, ensure_ascii=True)


class Redactor:
    """Takes the home folder, the user's and host's names, and UUIDs out of free text."""

    def __init__(self) -> None:
        homes = {os.path.expanduser("~")}
        users = {os.environ.get(variable, "") for variable in ("USER", "LOGNAME", "USERNAME", "SUDO_USER")}
        hosts = {os.environ.get(variable, "") for variable in ("HOSTNAME", "COMPUTERNAME")}
        if sys.platform != "win32":
            import pwd

            hosts.add(os.uname().nodename)
            try:
                account = pwd.getpwuid(os.getuid())
                homes.add(account.pw_dir)
                users.add(account.pw_name)
            except KeyError:  # a container's user need not be listed
                pass
        homes = {home.rstrip("/\\") for home in homes if os.path.isabs(home)}
        homes |= {os.path.realpath(home) for home in homes if home}
        homes |= {home.replace("\\", "\\\\") for home in homes}  # as `repr` shows it
        self._homes = _any_of(homes - {"/"}, r"(?<![\w.~-])", r"(?![\w-])")
        self._hosts = _any_of(_personal(hosts | {host.partition(".")[0] for host in hosts}))
        self._users = _any_of(_personal(users))

    def __call__(self, text: str) -> str:
        text = self._homes.sub("~", _UUID.sub("<uuid>", text))
        text = _IN_HOMES.sub(r"\1<user>", text)
        return self._users.sub("<user>", self._hosts.sub("<host>", text))


def _personal(names: set[str]) -> set[str]:
    return {name for name in names if name.lower() not in _STOCK_NAMES}


def _any_of(texts: set[str], before: str = r"(?<![^\W_])", after: str = r"(?![^\W_])") -> re.Pattern[str]:
    """By default, whole words only. The longest goes first, and an empty set matches nothing."""
    choices = [re.escape(printable(text)) for text in sorted(texts, key=len, reverse=True) if text]
    return re.compile(f"{before}(?:{'|'.join(choices) or '(?!)'}){after}", re.IGNORECASE)
