"""The few small writes outside a commit that a withdrawal needs even when Redis is full."""

from __future__ import annotations

from typing import Any

import msgspec

# Redis never refuses a deletion for memory, nor any write after a script's first. The deletion
# counts even if the key is no hash. ARGV[1] lists how many of the other arguments each command has.
_WRITE = """
redis.pcall('HDEL', KEYS[1], '')
local at, reply = 2, nil
for _, count in ipairs(cjson.decode(ARGV[1])) do
  reply = redis.call(ARGV[at], KEYS[1], unpack(ARGV, at + 1, at + count - 1))
  at = at + count
end
return reply
"""


def write_despite_maxmemory(redis: Any, key: str, *commands: tuple[str | bytes | int, ...]) -> Any:
    """Run commands on one key as one step, and return the last one's reply.

    Each is a name and up to a few thousand arguments, without the key.
    """
    counts = msgspec.json.encode([*map(len, commands)])
    return redis.eval(_WRITE, 1, key, counts, *(part for each in commands for part in each))
