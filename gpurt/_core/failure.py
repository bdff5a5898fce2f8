"""What went wrong, as data. It becomes text only in an error's message or in a finding."""

from .record import Record


class Failure(Record):
    """`kind` is the code of the finding that it leads to. A driver's own status is in the last three."""

    kind: str
    cause: str
    remedy: str = ""
    call: str | None = None
    code: int | None = None
    name: str | None = None

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}" if self.remedy else self.cause
