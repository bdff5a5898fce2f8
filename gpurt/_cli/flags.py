"""`gpurt flags`: nvcc's flags as another platform's compiler wants them."""

import argparse
import sys

from .._core.errors import Error
from .._core.text import printable
from .._system.shell import joined
from ..toolchain import translate_flags


def main(argv: list[str]) -> int:
    """Prints the translated flags, quoted for a shell. What was dropped or is unknown goes to stderr."""
    parser = argparse.ArgumentParser(
        prog="gpurt flags",
        usage="%(prog)s --to PLATFORM [--arch ARCH] -- FLAGS...",
        description="Translate nvcc's flags for hipcc or mcc.",
        allow_abbrev=False,
    )
    parser.add_argument("--to", required=True, metavar="PLATFORM", help="hip, musa or cuda")
    parser.add_argument("--arch", action="append", help="an architecture to build for, or native; repeatable")
    end = argv.index("--") if "--" in argv else len(argv)
    try:
        arguments, stray = parser.parse_known_args(argv[:end])
        if stray:
            parser.error(f"put nvcc's flags after --, as in: --to hip -- {printable(joined(stray))}")
    except SystemExit as exit_:
        return 2 if exit_.code else 0
    try:
        result = translate_flags(argv[end + 1 :], arguments.to, arguments.arch)
    except (Error, ValueError) as error:
        print(f"gpurt flags: error: {printable(str(error))}", file=sys.stderr)
        return 2
    for item in result.dropped:
        kind = "dropped, which can change results or linkage" if item.significant else "dropped"
        print(printable(f"{kind}: {item.flag} ({item.reason})"), file=sys.stderr)
    for word in result.unknown:
        print(printable(f"unknown, passed on: {word}"), file=sys.stderr)
    line = joined(result.flags)
    if sys.stdout.isatty():
        line = printable(line)
    elif hasattr(sys.stdout, "reconfigure"):  # a program needs the exact bytes, UTF-8 or not
        sys.stdout.reconfigure(errors="surrogateescape")
    print(line)
    return 0
