"""The top level's selection, told without starting a driver, and the reasons when there is none."""

from __future__ import annotations

from .._api.namespace import import_module
from .._core.platforms import PLATFORMS, lookup
from .._runtime.devices.registry import candidates, fix_if_started, nothing_selected, runtime_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._api.platform_module import PlatformModule
    from .._core.platforms import Platform


def predict_with_status(*, verify: bool = False, timeout: float = 30) -> tuple[Platform | None, str]:
    """The selection and its status, with no driver started in this process."""
    from .._probe.availability import status

    for row in candidates():
        answer = status(row, verify=verify, timeout=timeout)
        if answer not in ("no-library", "no-device"):
            fix_if_started(runtime_for(row))
            return row, answer
    return None, "no-device"


def predict() -> Platform | None:
    return predict_with_status()[0]


def platform(name: str | None = None) -> PlatformModule:
    """Give a platform's module, such as `gpurt.hip`. This starts no driver.

    Args:
        name: Any spelling of the platform; by default, the selected one.

    Raises:
        InvalidDeviceError: The name is unknown.
        NotAvailableError: No name is given, and there is no GPU.

    Example:
        >>> gpurt.platform("rocm") is gpurt.hip
        True
    """
    row = predict() if name is None else lookup(name)
    if row is None:
        raise nothing_selected()
    module: PlatformModule = import_module(f"gpurt.{row.name}")
    return module


def available_platforms() -> list[PlatformModule]:
    """List the modules of the platforms that are `available`, in the order of selection.

    Example:
        >>> with gpurt.testing.simulate("b580"):
        ...     [module.name for module in gpurt.available_platforms()]
        ['xpu']
    """
    return [module for module in map(platform, PLATFORMS) if module.available()]
