"""TLS and SASL in front of the local broker, which has neither. SCRAM follows RFC 5802."""

import hashlib
import hmac
import secrets
import socket
import struct
import threading
from base64 import b64decode, b64encode
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

USER, PASSWORD = "study", "kafka-s3cret,=with/punctuation"
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
HANDSHAKE, API_VERSIONS, AUTHENTICATE = 17, 18, 36
UNSUPPORTED_MECHANISM, AUTHENTICATION_FAILED = 33, 58


@contextmanager
def secured(broker, context, mechanisms=()):
    """Yield the proxy's address and the ids of the clients that it has let through."""
    host, port = broker.address.split(":")
    clients = set()

    class Connection(BaseRequestHandler):
        def handle(self):
            with suppress(OSError, EOFError), socket.create_connection((host, port)) as upstream:
                self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                plain = self.request
                with context.wrap_socket(plain, server_side=True) if context else plain as client:
                    serve(client, upstream, mechanisms, clients)

    with ThreadingTCPServer(("127.0.0.1", 0), Connection) as server:
        server.daemon_threads = True
        server.socket.listen(socket.SOMAXCONN)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        broker.advertise(server.server_address[1])
        try:
            yield f"127.0.0.1:{server.server_address[1]}", clients
        finally:
            server.shutdown()


def serve(client, upstream, mechanisms, clients):
    """Answer one request at a time, as Kafka does, and hang up on any that comes before login."""
    admitted, exchange = not mechanisms, None
    while True:
        request = receive(client)
        api, version, correlation, length = struct.unpack_from(">hh4sh", request)
        name, body = request[10 : 10 + length], request[10 + length :]
        if api == HANDSHAKE:
            mechanism = body[2:].decode()
            error = 0 if mechanism in mechanisms else UNSUPPORTED_MECHANISM
            offered = b"".join(struct.pack(">h", len(m)) + m.encode() for m in mechanisms)
            send(client, correlation + struct.pack(">hi", error, len(mechanisms)) + offered)
            if error:
                return
            exchange = plain() if mechanism == "PLAIN" else scram(f"sha{mechanism[-3:]}")
            next(exchange)
        elif api == AUTHENTICATE:
            try:
                token, admitted = exchange.send(body[4:])
                error = 0
            except StopIteration:
                token, error = b"", AUTHENTICATION_FAILED
            answer = struct.pack(">hhi", error, -1, len(token)) + token + bytes(8 * version)
            send(client, correlation + answer)
        elif api == API_VERSIONS:
            send(upstream, request)
            send(client, with_sasl(receive(upstream)))
        elif admitted:
            clients.add(name.decode())
            send(upstream, request)
            send(client, receive(upstream))
        else:
            return


def plain():
    if (yield).split(b"\0")[1:] == [USER.encode(), PASSWORD.encode()]:
        yield b"", True


def scram(digest):
    first = (yield).removeprefix(b"n,,")
    fields, salt = dict(part.split(b"=", 1) for part in first.split(b",")), secrets.token_bytes(16)
    challenge = b"r=%b%b,s=%b,i=4096" % (fields[b"r"], salt.hex().encode(), b64encode(salt))
    final, proof = (yield challenge, False).split(b",p=")
    salted = hashlib.pbkdf2_hmac(digest, PASSWORD.encode(), salt, 4096)
    said = b",".join([first, challenge, final])
    key = hmac.digest(salted, b"Client Key", digest)
    signature = hmac.digest(hashlib.new(digest, key).digest(), said, digest)
    expected = bytes(a ^ b for a, b in zip(key, signature, strict=True))
    if fields[b"n"] == USER.encode() and b64decode(proof) == expected:
        server_key = hmac.digest(salted, b"Server Key", digest)
        yield b"v=" + b64encode(hmac.digest(server_key, said, digest)), True


def with_sasl(answer):
    correlation, error, count = struct.unpack_from(">4shi", answer)
    if error:
        return answer
    end = 10 + 6 * count
    apis = {api: versions for api, *versions in struct.iter_unpack(">hhh", answer[10:end])}
    apis |= {HANDSHAKE: (0, 1), AUTHENTICATE: (0, 1)}
    listing = b"".join(struct.pack(">hhh", api, *versions) for api, versions in apis.items())
    return struct.pack(">4shi", correlation, 0, len(apis)) + listing + answer[end:]


def send(peer, frame):
    peer.sendall(struct.pack(">i", len(frame)) + frame)


def receive(peer):
    size = int.from_bytes(exactly(peer, 4))
    if size > 10_000_000:  # A TLS greeting, sent to a plain port.
        raise EOFError
    return exactly(peer, size)


def exactly(peer, size):
    data = b""
    while len(data) < size:
        if not (more := peer.recv(size - len(data))):
            raise EOFError
        data += more
    return data
