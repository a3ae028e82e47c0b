"""Every Redis key, codec and script. docs/architecture.md lists the keys."""

from .commit import Commit, Conflict, Outgoing
from .partition import Lease, Partition
from .study import Store, UnusableState

__all__ = ["Commit", "Conflict", "Lease", "Outgoing", "Partition", "Store", "UnusableState"]
