"""Checks of plain arguments, so that nothing is silently cut to fit a C type."""

from gpurt._numbers import as_integer

MAX_SIZE = (1 << 63) - 1
MAX_ADDRESS = (1 << 64) - 1


def whole_number(value: object, what: str) -> int:
    number = as_integer(value)
    if number is None:
        raise TypeError(f"{what} must be an integer, not {type(value).__name__}")
    return number


def integer(value: object, what: str, lowest: int, highest: int) -> int:
    number = value if type(value) is int else whole_number(value, what)
    if not lowest <= number <= highest:
        shown = number if number.bit_length() < 128 else "a number that large"
        raise ValueError(f"{what} must be from {lowest} to {highest}, not {shown}")
    return number


def c_string(text: object, what: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be text, not {type(text).__name__}")
    if "\0" in text:
        raise ValueError(f"{what} cannot hold a NUL character: {text!r}")
    return text.encode(errors="backslashreplace")
