"""What a driver's status or a vendor's variable usually means, and what a person can do about it."""

from collections.abc import Iterator, Mapping

from .._core.failure import Failure

FREE_MEMORY = "Free memory on the device, or stop other programs that use it."
BAD_IMAGE = "The image is damaged, or is not one that this platform loads."
REINSTALL = "Reinstall or update the GPU driver, and see the kernel's log."
UNSET = "Unset it, unless that is what you want."


class Advice:
    by_status: Mapping[int, str]
    # These two outrank `by_status`, in their own situation.
    at_start: Mapping[int, str] = {}
    at_launch: Mapping[int, str] = {}
    sees_none: str  # for a GPU that the OS shows as usable and the driver does not list
    variables: tuple[tuple[str, str, str], ...] = ()  # masks aside: a name, a severity, and what it does

    def remedy(self, status: int, *, starting: bool = False, launching: bool = False) -> str:
        """It may be empty, but a failed start always gets one."""
        special = self.at_start if starting else self.at_launch if launching else {}
        return special.get(status) or self.by_status.get(status, REINSTALL if starting else "")

    def on_variables(self, environ: Mapping[str, str]) -> Iterator[tuple[str, Failure]]:
        """A severity and an explanation for each variable that is set. An "error" keeps the driver blind."""
        for variable, severity, effect in self.variables:
            if value := environ.get(variable):
                yield severity, Failure("variable-set", f"{variable}={value!r} {effect}", UNSET)
