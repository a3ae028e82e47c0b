"""Limits guesses at passwords and one-time codes. Each `lowtide serve` counts for itself."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from ipaddress import IPv6Address, ip_address, ip_network
from typing import Literal

from fastapi import Request
from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter

WINDOW_MINUTES = 15
_PER_NAME = RateLimitItemPerMinute(5, WINDOW_MINUTES)
_PER_ADDRESS = RateLimitItemPerMinute(50, WINDOW_MINUTES)
_LOGGED = RateLimitItemPerMinute(1, WINDOW_MINUTES)


@dataclass(frozen=True)
class Block:
    """The limit that stopped an attempt. `is_new` holds once in a window, for the audit log."""

    limit: Literal["name", "address"]
    is_new: bool


class SignInLimits:
    """Failures count against a name together with its account's stamp, or "" if it has none.

    So a reset starts a new count in every process, whichever process made it.
    """

    def __init__(self) -> None:
        self._limiter = MovingWindowRateLimiter(MemoryStorage())
        self._locks = [threading.Lock() for _ in range(64)]

    def lock(self, name: str) -> threading.Lock:
        """Return the lock to hold from `block` until `failed`, or parallel guesses would pass."""
        return self._locks[hash(name) % len(self._locks)]

    def block(self, name: str, stamp: str, address: str) -> Block | None:
        """Return what stops an attempt, if anything does."""
        if not self._limiter.test(_PER_ADDRESS, network := _network(address)):
            return Block("address", self._limiter.hit(_LOGGED, "address", network))
        if not self._limiter.test(_PER_NAME, stamp, name):
            return Block("name", self._limiter.hit(_LOGGED, stamp, name))
        return None

    def failed(self, name: str, stamp: str, address: str) -> None:
        self._limiter.hit(_PER_NAME, stamp, name)
        self._limiter.hit(_PER_ADDRESS, _network(address))

    def succeeded(self, name: str, stamp: str) -> None:
        for limit in (_PER_NAME, _LOGGED):
            self._limiter.clear(limit, stamp, name)


def client_address(request: Request) -> str:
    """Return the client's IP address, which Uvicorn takes from a trusted proxy's header."""
    host = request.client.host if request.client else ""
    try:
        address = ip_address(host.partition("%")[0])
    except ValueError:  # A proxy may pass on whatever the client wrote there.
        return "unknown"
    return str((address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address)


def _network(address: str) -> str:
    """Return what an address is counted under. One IPv6 client has a whole /64 to choose from."""
    return str(ip_network(f"{address}/64", strict=False)) if ":" in address else address
