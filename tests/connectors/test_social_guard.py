"""Handles, and the guard on addresses. Connections go only to this file's loopback servers."""

import socket
import ssl

import pytest
import trustme

from lowtide.connectors.connector import NeedsAttention, ServiceDown
from lowtide.connectors.social import session
from lowtide.connectors.social.handles import bluesky_name, mastodon_handle
from lowtide.connectors.social.session import GuardedSession
from tests.connectors.stand_ins.social import LoopbackServer

# From IANA's registries of special-purpose addresses. These are judged, never called.
NOT_PUBLIC = """
    0.0.0.0 10.0.0.1 100.64.0.1 127.0.0.1 169.254.0.1 172.16.0.1 192.0.0.8 192.0.2.1 192.168.0.1
    198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1 ::ffff:127.0.0.1
    ::ffff:100.64.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2001::1 2001:db8::1 2002:7f00:1:: fc00::1
    fe80::1%1 fec0::1 ff0e::1
"""
PUBLIC = "11.0.0.1 172.32.0.1 2a00::1 ::ffff:11.0.0.1 64:ff9b::11.0.0.1"


def test_only_global_unicast_addresses_are_public():
    judged = filter(session.is_public, (NOT_PUBLIC + PUBLIC).split())
    assert list(judged) == PUBLIC.split()


@pytest.fixture
def secure():
    """Yield a server with TLS, and a guarded session that trusts its certificate."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "social.test").configure_cert(context)
    with (
        LoopbackServer(context) as server,
        authority.cert_pem.tempfile() as path,
        GuardedSession(allow_private=False) as guarded,
    ):
        guarded.verify = path
        yield server, guarded


def test_no_spelling_of_loopback_gets_a_connection(secure):
    server, guarded = secure
    for host in ("127.0.0.1", "localhost", "2130706433", "127.1", "[::ffff:127.0.0.1]"):
        with pytest.raises(NeedsAttention, match="private address"):
            guarded.get(f"https://{host}:{server.port}/")
    assert server.connections == 0


@pytest.mark.parametrize(("scheme", "cause"), [("https", "private address"), ("http", "HTTPS")])
def test_a_redirect_is_checked_too(secure, monkeypatch, scheme, cause):
    server, guarded = secure
    verdicts = iter([True, False])  # The first server passes for a public one.
    monkeypatch.setattr(session, "is_public", lambda address: next(verdicts))
    with LoopbackServer() as inner:
        server.fail(302, headers={"Location": f"{scheme}://{inner.host}/"})
        with pytest.raises(NeedsAttention, match=cause):
            guarded.get(server.url)
        assert (len(server.requests), inner.connections) == (1, 0)


def test_the_address_that_was_checked_is_the_one_that_is_called(secure, monkeypatch):
    server, guarded = secure
    lookups, checked = [], []

    def look_up(host, port, **options):
        lookups.append(host)
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", server.port))]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(session, "is_public", lambda address: not checked.append(address))
    assert guarded.get(f"https://social.test:{server.port}/").ok
    assert (lookups, checked) == (["social.test"], ["127.0.0.1"])
    with pytest.raises(ServiceDown, match="certificate"):
        guarded.get(f"https://other.test:{server.port}/")


def test_a_proxy_in_the_environment_is_not_used(monkeypatch):
    with LoopbackServer() as server, LoopbackServer() as proxy, GuardedSession(True) as guarded:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert guarded.get(server.url).ok
        assert proxy.connections == 0


def test_mastodon_handles_as_they_are_typed():
    for typed in (
        "@ada_l@example.social",
        " Ada_L@Example.Social\n",
        "<acct:ada_l@example.social>",
        "\uff20ada_l@example.social\u200b.",
        "example.social/@ada_l",
        "HTTPS://example.social/@Ada_L/?utm_source=x",
        "https://example.social/%40ada_l/with_replies",
        "https://example.social/users/ada_l",
        "https://elsewhere.example/deck/@ada_l@example.social",
    ):
        assert mastodon_handle(typed)[:2] == ("ada_l", "example.social"), typed


def test_bluesky_handles_as_they_are_typed():
    for typed in (
        "ada.bsky.social",
        " @Ada.Bsky.Social ",
        "\u202a@ada.bsky.social\u202c",
        "https://bsky.app/profile/Ada.bsky.social/",
        "bsky.app/profile/ada.bsky.social?ref=x",
        "https://ada.bsky.social",
        "at://ada.bsky.social",
    ):
        assert bluesky_name(typed) == "ada.bsky.social", typed
    assert bluesky_name("https://bsky.app/profile/did%3Aplc%3Aabc234") == "did:plc:abc234"


@pytest.mark.parametrize("read", [mastodon_handle, bluesky_name])
def test_what_is_no_handle_is_refused(read):
    for typed in ("", "@ada", "a b", "https://bsky.app/", "https://a.example/about", "a." * 600):
        with pytest.raises(NeedsAttention, match="handle"):
            read(typed)
