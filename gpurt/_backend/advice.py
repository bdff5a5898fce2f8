"""What a driver's status or a vendor's variable usually means, and what a person can do about it."""

from collections.abc import Iterator, Mapping

from .._core.failure import Failure

FREE_MEMORY = "Free memory on the device, or stop other programs that use it."
FREE_HOST_MEMORY = "The host could not pin that much: free pinned buffers, or other memory of the host."
BAD_IMAGE = "The image is damaged, or is not one that this platform loads."
REINSTALL = "Reinstall or update the GPU driver, and see the kernel's log."
UNSET = "Unset it, unless that is what you want."


class Advice:
    by_status: Mapping[int, str]
    # These two outrank `by_status`, in their own situation.
    at_start: Mapping[int, str] = {}
    by_operation: Mapping[tuple[str, int], str] = {}
    sees_none: str  # for a GPU that the OS shows as usable and the driver does not list
    variables: tuple[tuple[str, str, str], ...] = ()  # masks aside: a name, a severity, and what it does

    def remedy(self, status: int, operation: str = "", *, starting: bool = False) -> str:
        """It may be empty, but a failed start always gets one."""
        special = self.at_start.get(status) if starting else self.by_operation.get((operation, status))
        return special or self.by_status.get(status, REINSTALL if starting else "")

    def on_variables(self, environ: Mapping[str, str]) -> Iterator[tuple[str, Failure]]:
        """A severity and an explanation for each variable that is set. An "error" keeps the driver blind."""
        for variable, severity, effect in self.variables:
            if value := environ.get(variable):
                yield severity, Failure("variable-set", f"{variable}={value!r} {effect}", UNSET)
