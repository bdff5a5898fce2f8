"""The errors that gpurt raises. Each message names a cause and, where there is one, a remedy."""


class Error(RuntimeError):
    """The base of gpurt's errors."""

    __module__ = "gpurt"

    def _explained(self, detail: str) -> "Error":
        """A fresh error for the same failure, with `detail` after the message."""
        return type(self)(f"{self}{detail}")


class NotAvailableError(Error):
    """There is no library or no device. The message lists what was tried and why it failed."""

    __module__ = "gpurt"


class InvalidDeviceError(Error, ValueError):
    """A device argument is malformed, out of range, or another platform's."""

    __module__ = "gpurt"


class NotSupportedError(Error):
    """This platform, driver version or device lacks what the call needs."""

    __module__ = "gpurt"


class ForkError(Error):
    """The process was forked after its driver had started."""

    __module__ = "gpurt"


class DriverError(Error):
    """A call into the vendor's driver failed.

    Attributes:
        platform: The platform whose driver it was.
        call: The driver's function, such as "cuInit".
        code: The status that it returned.
        name: The vendor's name for that status.
    """

    __module__ = "gpurt"

    def __init__(self, message: str, platform: str, call: str, code: int, name: str) -> None:
        super().__init__(message)
        self.platform = platform
        self.call = call
        self.code = code
        self.name = name

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.platform, self.call, self.code, self.name), self.__dict__

    def _explained(self, detail: str) -> "DriverError":
        return type(self)(f"{self}{detail}", self.platform, self.call, self.code, self.name)


class OutOfMemoryError(DriverError):
    """The driver could not allocate memory."""

    __module__ = "gpurt"


def recorded_failure(text: str) -> tuple[str, int, str] | None:
    """The call, code and name in a `DriverError`'s message, for a report that kept only the text."""
    import re

    found = re.search(r"(\w{1,80}) failed with ([\w ]{1,80}) \((-?[0-9]{1,10}|0x[0-9a-f]{1,8})\)", text)
    return (found[1], int(found[3], 16 if "x" in found[3] else 10), found[2]) if found else None
