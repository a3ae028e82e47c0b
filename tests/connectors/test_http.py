"""The limits on every connector's requests. Connections go only to this file's loopback servers."""

import socket
import ssl
import threading

import pytest
import trustme

from lowtide.connectors.connector import ServiceDown
from lowtide.connectors.http import BoundedSession, UnusableServer, pause_seconds
from lowtide.connectors.social import session
from lowtide.connectors.social.session import GuardedSession
from tests.connectors.stand_ins.social import LoopbackServer


def bounded():
    return BoundedSession("REDCap", session.REPLY_SECONDS, session.MAX_REPLY_BYTES)


both = pytest.mark.parametrize("opened", [bounded, lambda: GuardedSession(True)])


@both
def test_a_reply_is_bounded_in_size(opened):
    with LoopbackServer() as server, opened() as client:
        server.fail(200, b" " * (session.MAX_REPLY_BYTES + 1))
        with pytest.raises(ServiceDown, match="bytes"):
            client.get(server.url)


@both
def test_a_reply_that_trickles_is_given_up(opened, monkeypatch):
    monkeypatch.setattr(session, "REPLY_SECONDS", 0.2)
    done = threading.Event()

    def trickle(listener):
        with listener.accept()[0] as connection, pytest.raises(OSError):
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while not done.wait(0.01):
                connection.sendall(b" ")
            connection.shutdown(socket.SHUT_WR)
            connection.sendall(b" ")

    with socket.create_server(("127.0.0.1", 0)) as listener, opened() as client:
        threading.Thread(target=trickle, args=(listener,), daemon=True).start()
        with pytest.raises(ServiceDown, match="did not answer"):
            client.get(f"http://127.0.0.1:{listener.getsockname()[1]}/")
    done.set()


def test_a_pause_is_measured_by_the_servers_clock():
    date = {"Date": "Sun, 09 Sep 2001 01:46:40 GMT"}  # 1,000,000,000 s
    assert pause_seconds({**date, "RateLimit-Reset": "1000000090"}, 2e9) == 90
    assert pause_seconds({**date, "X-RateLimit-Reset": "2001-09-09T01:48:10.000Z"}, 2e9) == 90
    assert pause_seconds({**date, "Retry-After": "Sun, 09 Sep 2001 01:48:10 GMT"}, 2e9) == 90
    assert pause_seconds({"Retry-After": "later"}, 2e9) is None


def test_the_studys_own_servers_are_reached_through_the_environments_proxy(monkeypatch):
    with LoopbackServer() as server, LoopbackServer() as proxy, bounded() as client:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert client.get(server.url).ok
        assert (proxy.requests, server.connections) == ([f"{server.url}/"], 0)


def test_an_institutions_own_certificate_needs_its_authority_named(monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with LoopbackServer(context) as server, authority.cert_pem.tempfile() as path:
        with bounded() as client, pytest.raises(UnusableServer, match="REQUESTS_CA_BUNDLE"):
            client.get(server.url)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", path)
        with bounded() as client:
            assert client.get(server.url).ok
