"""What counts as a number in an argument."""


def is_bool(value: object) -> bool:
    """PyTorch's bools, and NumPy's before 2.3, pass for integers as Python's do."""
    return isinstance(value, bool) or str(getattr(value, "dtype", "")).endswith("bool")


def as_integer(value: object) -> int | None:
    """The value of any integer type, or None for a bool or anything else."""
    try:
        return None if is_bool(value) else int(value.__index__())  # type: ignore[attr-defined]
    except (AttributeError, TypeError):
        return None
