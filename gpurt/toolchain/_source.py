"""Translates a CUDA source token by token."""

import re
from collections.abc import Callable
from typing import AnyStr, Generic

from .._core.record import Record
from . import _names
from ._targets import target_named

# No branch can fail after it has read far (the closing marks are optional), which keeps the time linear.
_COMMENT = r"//(?:[^\r\n\\]+|\\(?:\r\n|.)?)*|/\*.*?(?:\*/|\Z)"
_STRING = r'"(?:[^"\r\n\\]+|\\(?:\r\n|.)?)*"?'
_TOKEN = re.compile(
    rf"""(?=[/"'\#\w])(?:{_COMMENT}|{_STRING}|'(?:[^'\r\n\\]+|\\(?:\r\n|.)?)*'?
    |(?P<include>\#[ \t]*include[ \t]*|__has_include[ \t]*\([ \t]*)(?P<header><[^>\r\n]*>?|"[^"\r\n]*"?)
    |(?P<condition>\#[ \t]*(?:el)?if(?:n?def)?\b)
    |(?<![\w$])(?:
        (?:u8|[uUL])?R"(?P<mark>[^\s()\\]{{0,16}})\(.*?(?:\)(?P=mark)"|\Z)
        |\d(?:[\w.]+|'\w)*
        |(?P<assembly>asm|__asm(?:__)?)(?![\w$])
        |(?P<name>(?:cu|CU|nv|__|make_cu)[\w$]*)
    ))""",
    re.VERBOSE | re.DOTALL,
)
_DIRECTIVE = re.compile(rf"(?:[^\r\n\\/]+|{_COMMENT}|\\(?:\r\n|.)?|/)*", re.DOTALL)
_ARCH_TEST = re.compile(r"(__CUDA_ARCH__[\s)]*(?:[<>]=?|[=!]=)\s*)(\d+)\b")
_ARCH_ARITHMETIC = re.compile(r"__CUDA_ARCH__[\s)]*(?:[-+*/%<>]|[=!]=)|[-+*/%<>=][\s(]*__CUDA_ARCH__")
# The values of __CUDA_ARCH__ that have an equivalent. MUSA's are those that the vendor's own ports use.
_ARCH_VALUES = {"hip": {"0": "0"}, "musa": {"0": "0", "800": "220", "900": "310"}}
_ASSEMBLY = re.compile(rf"\s*(?:(?:__)?volatile(?:__)?\s*)?\(((?:\s*{_STRING})*)", re.DOTALL)
_PTX = re.compile(r"[a-z]\.[a-z]|%%?(lane|sm|warp)id|\b(trap|exit|brkpt);")

# Given a header's name and whether it is in quotes, gives the file to include in its place, if it is local.
LocalHeader = Callable[[str, bool], str | None]


class Untranslated(Record):
    """Something of NVIDIA's that `translate_source` cannot carry over by renaming.

    Attributes:
        name: What was found.
        line: Its line, counted from 1.
        reason: Why it needs a person's attention.
    """

    name: str
    line: int
    reason: str


class SourceTranslation(Generic[AnyStr], Record):
    """What `translate_source` gives.

    Attributes:
        text: The translated source.
        untranslated: What renaming could not carry over.
    """

    text: AnyStr
    untranslated: tuple[Untranslated, ...]


def translate_source(text: AnyStr, to: str) -> SourceTranslation[AnyStr]:
    """Rename CUDA's API and headers in a source for another platform. Strings and comments stay as they are.

    Args:
        text: The source itself. Bytes give bytes, in whatever encoding.
        to: "hip", "musa", or "cuda", which changes nothing.

    Raises:
        TypeError: `text` is neither `str` nor `bytes`.
        NotSupportedError: The platform is Intel's.

    Example:
        >>> gpurt.toolchain.translate_source("cudaMalloc(&data, size);", "hip").text
        'hipMalloc(&data, size);'
    """
    platform = target_named(to).name
    if not isinstance(text, (str, bytes)):
        raise TypeError(f"text must be the source itself, as str or bytes, not a {type(text).__name__}")
    return translate(text, platform, lambda header, quoted: None)


def translate(text: AnyStr, platform: str, local_header: LocalHeader) -> SourceTranslation[AnyStr]:
    if isinstance(text, bytes):
        decoded = translate(text.decode(errors="surrogateescape"), platform, local_header)
        return SourceTranslation(decoded.text.encode(errors="surrogateescape"), decoded.untranslated)
    scan = _Scan(text, platform, local_header)
    return SourceTranslation(_TOKEN.sub(scan.rewrite, text), tuple(scan.untranslated))


class _Scan:
    def __init__(self, text: str, platform: str, local_header: LocalHeader) -> None:
        self.text = text
        self.platform = platform
        self.local_header = local_header
        self.untranslated: list[Untranslated] = []
        self.line, self.counted = 1, 0
        self.condition_end = 0
        self.keeps_arch = False
        self.arch_values: dict[int, str] = {}  # by position

    def report(self, token: re.Match[str], name: str, reason: str) -> None:
        passed = self.text[self.counted : token.start()]
        self.line += passed.count("\n") + passed.count("\r") - passed.count("\r\n")
        self.counted = token.start()
        self.untranslated.append(Untranslated(name, self.line, reason))

    def rewrite(self, token: re.Match[str]) -> str:
        kind = token.lastgroup
        if kind == "header":
            return token["include"] + self.header(token)
        if self.platform == "cuda":
            return token[0]
        if kind == "name":
            return self.name(token)
        if kind == "condition" and token.start() >= self.condition_end:
            self.read_condition(token.end())
        body = kind == "assembly" and _ASSEMBLY.match(self.text, token.end())
        if body and (not body[1] or _PTX.search(body[1])):  # a macro may hide PTX
            self.report(token, token[0], "inline PTX runs only on NVIDIA: write it in C++, or guard it")
        return self.arch_values.pop(token.start(), token[0])

    def header(self, token: re.Match[str]) -> str:
        written = token["header"]
        header = written[1:-1]
        if written[0] + written[-1] not in ("<>", '""'):
            return written
        if local := self.local_header(header, written[0] == '"'):
            return f'"{local}"'
        if self.platform == "cuda" or not _names.is_vendor_header(header):
            return written
        if counterpart := _names.translate_header(header, self.platform):
            return written[0] + counterpart + written[-1]
        self.report(token, header, "this header has no direct counterpart")
        return written

    def name(self, token: re.Match[str]) -> str:
        name, reason = _names.translate_name(token[0], self.platform)
        if token[0] == "__CUDA_ARCH__" and (self.keeps_arch or token.start() >= self.condition_end):
            name, reason = token[0], "its values are NVIDIA's, and it is undefined here: check this branch"
        if reason:
            self.report(token, token[0], reason)
        return name

    def read_condition(self, start: int) -> None:
        """Decides for a whole #if, since renaming half of `defined(X) && X < 600` would change its sense."""
        directive = _DIRECTIVE.match(self.text, start)
        assert directive
        self.condition_end = directive.end()
        self.keeps_arch = False
        if "__CUDA_ARCH__" not in directive[0]:
            return
        code = re.sub(rf"{_COMMENT}|\\", lambda gap: " " * len(gap[0]), directive[0], flags=re.DOTALL)
        values = _ARCH_VALUES[self.platform]
        tests = [test for test in _ARCH_TEST.finditer(code) if test[2] in values]
        self.keeps_arch = len(tests) < len(_ARCH_ARITHMETIC.findall(code))
        if not self.keeps_arch:
            self.arch_values = {start + test.start(2): values[test[2]] for test in tests}
