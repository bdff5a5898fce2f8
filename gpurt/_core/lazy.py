"""The two locks that a fork takes, so that a child never waits for a thread that it does not have.

They are registered as gpurt is imported: a hook that came during a fork would run only its second half.
"""

import os
from _thread import RLock

# Held around each import that waits for a first use. No module may call into such an import while it is
# itself being imported.
importing = RLock()
# The only lock of the runtime's bookkeeping, since finalizers run on any thread at any moment, even inside
# a backend's own lock. Nothing is called while it is held.
atomically = RLock()

at_fork = getattr(os, "register_at_fork", lambda **hooks: None)  # Windows cannot fork
for _lock in (atomically, importing):  # a fork takes them in reverse order
    at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
