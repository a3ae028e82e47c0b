"""A study's state in Redis: every key, stored format and script.

`lifecycle.TABLES` lists every kind of state about a participant, and `study/` has the rest.

Any call in this package that reaches Redis blocks and may raise RedisError. A function that takes a
`Commit` only adds its writes to it: they take effect when the caller runs the commit.
"""

from .commit import Commit, Conflict, Outgoing
from .partition import Lease, Partition
from .study import Store, UnusableState

__all__ = ["Commit", "Conflict", "Lease", "Outgoing", "Partition", "Store", "UnusableState"]
