"""The lock around every import that waits for a first use.

A child that was forked while another thread imported would wait for that import for ever, so a fork takes
this lock first. No module may call into such an import while it is itself being imported.
"""

import os
from _thread import RLock

importing = RLock()
# Windows cannot fork.
at_fork = getattr(os, "register_at_fork", lambda **hooks: None)
at_fork(before=importing.acquire, after_in_parent=importing.release, after_in_child=importing.release)
