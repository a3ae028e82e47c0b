"""The port that clients first connect to, which mends the mock cluster's handshake.

A client opens with the newest ApiVersions request it knows. A broker that finds it too new must
refuse in the format of version 0; the mock's refusal is malformed, and kafka-python gives up.
This relay words that one answer itself and passes everything else through. Clients then learn the
mock's own port from its metadata, so records do not travel this way.
"""

import contextlib
import socket
import struct
import threading
from collections.abc import Iterator
from socketserver import StreamRequestHandler, ThreadingTCPServer

_API_VERSIONS, _NEWEST_VERSION, _UNSUPPORTED_VERSION = 18, 2, 35
_HEADER = struct.Struct(">ihhi")  # Bytes that follow the first field, API, version, correlation id.
_MAX_REQUEST_BYTES = 100 * 2**20  # Apache Kafka's default.


@contextlib.contextmanager
def bootstrap_port(broker_port: int) -> Iterator[int]:
    """Relay a free loopback port to `broker_port`, on background threads, and yield it."""

    class Connection(StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with contextlib.suppress(OSError):
                _relay(self, broker_port)

    with ThreadingTCPServer(("127.0.0.1", 0), Connection, bind_and_activate=False) as server:
        server.daemon_threads = True
        server.request_queue_size = socket.SOMAXCONN
        server.server_bind()
        server.server_activate()
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def _relay(client: StreamRequestHandler, broker_port: int) -> None:
    with socket.create_connection(("127.0.0.1", broker_port)) as broker:
        answers = threading.Thread(target=_copy, args=(broker, client.connection), daemon=True)
        answers.start()
        try:
            while len(header := client.rfile.read(_HEADER.size)) == _HEADER.size:
                size, api, version, correlation_id = _HEADER.unpack(header)
                if not 8 <= size <= _MAX_REQUEST_BYTES:
                    return
                body = client.rfile.read(size - 8)
                if api == _API_VERSIONS and version > _NEWEST_VERSION:
                    # Nothing else is in flight during the handshake, so answers stay in order.
                    client.connection.sendall(_refusal(correlation_id))
                else:
                    broker.sendall(header + body)
        finally:
            broker.shutdown(socket.SHUT_RDWR)
            answers.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(2**16):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def _refusal(correlation_id: int) -> bytes:
    """An error code and a list of one API, with the oldest and newest version to try instead."""
    answer = struct.pack(
        ">ihihhh", correlation_id, _UNSUPPORTED_VERSION, 1, _API_VERSIONS, 0, _NEWEST_VERSION
    )
    return struct.pack(">i", len(answer)) + answer
