"""The lease that lets one instance of a service work while the others stand by."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from . import Store

LEASE_MS = 10_000

# ARGV: the caller's token, the time, the lease's length, the caller's problems.
_BEAT = """
local owner, beat = unpack(redis.call('HMGET', KEYS[1], 'owner', 'heartbeat'))
if owner and owner ~= ARGV[1] and math.abs(ARGV[2] - beat) < tonumber(ARGV[3]) then return 0 end
redis.call('HSET', KEYS[1], 'owner', ARGV[1], 'heartbeat', ARGV[2], 'problems', ARGV[4])
return 1
"""
_RELEASE = """
if redis.call('HGET', KEYS[1], 'owner') == ARGV[1] then redis.call('HDEL', KEYS[1], 'owner') end
"""


class ServiceLease:
    """Kept in the fields `owner`, `heartbeat` and `problems` of the hash `key`."""

    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key = store, key

    def beat(self, token: str, problems: Sequence[str]) -> bool:
        """Take or renew the lease and record a heartbeat, or return False if another holds it."""
        arguments = (token, self._store.now_ms(), LEASE_MS, msgspec.json.encode(problems))
        return bool(self._store.redis.eval(_BEAT, 1, self._key, *arguments))

    def release(self, token: str) -> None:
        """Give up the lease, if `token` holds it, so that the next instance need not wait."""
        self._store.redis.eval(_RELEASE, 1, self._key, token)
