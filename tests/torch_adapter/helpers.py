"""Fresh interpreters, since `redirect` cannot be undone."""

from tests.rigs import torch as rig
from tests.support import child


def on_musa(code, **variables):
    return child.run(code, rig.environment() | variables)


def python_on_musa(*arguments, env=None, **options):
    done = child.python(*arguments, env=rig.environment() | (env or {}), timeout=900, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout
