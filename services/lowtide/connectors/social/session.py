"""HTTP for servers that a participant chooses, and that therefore cannot be trusted."""

from __future__ import annotations

import socket
from collections.abc import Callable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import Any
from urllib.parse import urlsplit

import requests
from urllib3.connection import HTTPConnection

from ..connector import NeedsAttention
from ..http import CONNECT_S, BoundedSession

MAX_REPLY_BYTES = 8_000_000
REPLY_SECONDS = 20.0

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
_PROTOCOL_ASSIGNMENTS = IPv4Network("192.0.0.0/24")  # Some Python releases call these global.


class GuardedSession(BoundedSession):
    """Calls only public addresses, with HTTPS, after a redirect too, unless `allow_private`.

    It raises NeedsAttention for any other. `before_request` is called with each request's host.
    """

    def __init__(
        self, allow_private: bool, before_request: Callable[[str], None] = lambda host: None
    ) -> None:
        super().__init__("The server", REPLY_SECONDS, MAX_REPLY_BYTES)
        self._allow_private, self._before_request = allow_private, before_request
        # A proxy would hide the address, and .netrc would hand its passwords to strangers.
        self.trust_env = False
        self.max_redirects = 3

    def send(self, request: Any, **kwargs: Any) -> requests.Response:
        url = urlsplit(request.url)
        if url.scheme != "https" and not self._allow_private:
            raise NeedsAttention(
                "This account leads to a server without HTTPS, which Lowtide does not call. If "
                "the server is the study's own, set allow_private_addresses in [connect]."
            )
        self._before_request(url.netloc)
        return super().send(request, **kwargs)

    def open_socket(self, connection: HTTPConnection) -> socket.socket:
        """Connect to the very address that was checked, since a second look-up may differ."""
        found = socket.getaddrinfo(connection.host, connection.port, type=socket.SOCK_STREAM)
        if not self._allow_private and not all(is_public(str(each[4][0])) for each in found):
            raise NeedsAttention(
                "This account leads to a private address, which Lowtide does not call. Check the "
                "handle. If the server is the study's own, set allow_private_addresses in "
                "[connect]."
            )
        failure = OSError("The name has no address.")
        for family, kind, protocol, _, address in found:
            opened = None
            try:
                opened = socket.socket(family, kind, protocol)
                opened.settimeout(CONNECT_S)
                opened.connect(address)
            except OSError as error:
                failure = error
                if opened:
                    opened.close()
            else:
                return opened
        raise failure


def is_public(address: str) -> bool:
    """Say whether an IP address is that of one host on the public internet.

    An IPv6 address that stands for an IPv4 address is judged as that one.
    """
    parsed = ip_address(address)
    if isinstance(parsed, IPv6Address):
        if parsed in _NAT64:
            parsed = IPv4Address(parsed.packed[-4:])
        elif inner := parsed.ipv4_mapped or parsed.sixtofour:
            parsed = inner
        elif parsed not in _GLOBAL_UNICAST:
            return False
    return parsed.is_global and not parsed.is_multicast and parsed not in _PROTOCOL_ASSIGNMENTS
