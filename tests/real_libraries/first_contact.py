"""A program that asks one platform everything, twice and then again after a fork, and prints the answers."""

import json
import os
import sys
import warnings

import gpurt

QUESTIONS = (
    "device_count",
    "available",
    "api_version",
    "properties",
    "current_device",
    "synchronize",
    "library_path",
)


def answer(call, **options):
    try:
        return call(**options)
    except gpurt.Error as error:
        return {"error": type(error).__name__, "message": str(error), "code": getattr(error, "code", None)}


def ask(platform):
    return {question: answer(getattr(platform, question)) for question in QUESTIONS}


def ask_in_a_fork(platform):
    reader, writer = os.pipe()
    # A libcuda that failed to start leaves a thread behind, and Python 3.12 warns of any thread at a fork.
    warnings.filterwarnings("ignore", ".*multi-threaded.*", DeprecationWarning)
    if not (pid := os.fork()):
        os.write(writer, json.dumps(ask(platform)).encode())
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        text = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return json.loads(text) if status == 0 else f"the forked child ended with {status}"


def main(name):
    platform = gpurt.platform(name)
    answers = {
        "verified": answer(platform.available, verify=True),
        "started_early": platform.is_initialized(),
    }
    answers |= {"first": ask(platform), "second": ask(platform), "forked": ask_in_a_fork(platform)}
    print(json.dumps(answers))


if __name__ == "__main__":
    main(sys.argv[1])
