"""Text that comes from drivers, files and variables, made safe to show."""


def printable(text: str) -> str:
    """Spell out control characters, so that the text cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
