"""An in-memory Kafka broker: librdkafka's mock cluster, which speaks the real wire protocol.

It runs on a native thread of this process and listens on loopback only. docs/deployment.md
lists how it differs from Apache Kafka.
"""

from __future__ import annotations

import ctypes
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from ctypes import c_char_p, c_int, c_int16, c_int32, c_size_t, c_void_p
from functools import cache
from socketserver import StreamRequestHandler, ThreadingTCPServer
from typing import Any, Self

from confluent_kafka import cimpl

_PRODUCER = 0

# kafka-python fetches a topic's metadata 100 ms after it connects. If its group forms sooner, it
# assigns itself nothing and joins again, and the mock makes that take a whole session timeout.
_FIRST_REBALANCE_MS = 300

# The mock advertises newer versions, but hangs up on a kafka-python group consumer that uses
# them. These are those of Kafka 2.3, the last before the "flexible" encoding.
_NEWEST_VERSIONS = {
    0: 7,  # Produce
    1: 11,  # Fetch
    2: 5,  # ListOffsets
    3: 8,  # Metadata
    8: 7,  # OffsetCommit
    9: 5,  # OffsetFetch
    10: 2,  # FindCoordinator
    11: 5,  # JoinGroup
    12: 3,  # Heartbeat
    13: 1,  # LeaveGroup
    14: 3,  # SyncGroup
    22: 1,  # InitProducerId
}

_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "rd_kafka_conf_new": (c_void_p, []),
    "rd_kafka_conf_set": (c_int, [c_void_p, c_char_p, c_char_p, c_char_p, c_size_t]),
    "rd_kafka_new": (c_void_p, [c_int, c_void_p, c_char_p, c_size_t]),
    "rd_kafka_destroy": (None, [c_void_p]),
    "rd_kafka_err2str": (c_char_p, [c_int]),
    "rd_kafka_mock_cluster_new": (c_void_p, [c_void_p, c_int]),
    "rd_kafka_mock_cluster_destroy": (None, [c_void_p]),
    "rd_kafka_mock_cluster_bootstraps": (c_char_p, [c_void_p]),
    "rd_kafka_mock_group_initial_rebalance_delay_ms": (None, [c_void_p, c_int32]),
    "rd_kafka_mock_set_apiversion": (c_int, [c_void_p, c_int16, c_int16, c_int16]),
    "rd_kafka_mock_topic_create": (c_int, [c_void_p, c_char_p, c_int, c_int]),
}
_API_VERSIONS, _NEWEST_VERSION, _UNSUPPORTED_VERSION = 18, 2, 35
_HEADER = struct.Struct(">ihhi")  # Bytes that follow the first field, API, version, correlation id.
_MAX_REQUEST_BYTES = 100 * 2**20  # Apache Kafka's default.


@cache
def _librdkafka() -> ctypes.CDLL:
    # A handle also finds the symbols of what it links to, so the extension module leads to
    # librdkafka wherever the wheel keeps it (confluent_kafka.libs on Linux, .dylibs on macOS).
    library = ctypes.CDLL(cimpl.__file__)
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


class LocalBroker:
    """One broker at `address` ("127.0.0.1:port"), serving for the length of a `with` block."""

    address: str

    def __init__(self) -> None:
        self._library = _librdkafka()
        self._cluster: int | None = None

    def __enter__(self) -> Self:
        library = self._library
        with ExitStack() as stack:
            settings = library.rd_kafka_conf_new()
            # The cluster needs a client to own it, which would warn that it has no servers.
            library.rd_kafka_conf_set(settings, b"log_level", b"0", None, 0)
            owner = _required(library.rd_kafka_new(_PRODUCER, settings, None, 0))
            stack.callback(library.rd_kafka_destroy, owner)
            cluster = _required(library.rd_kafka_mock_cluster_new(owner, 1))
            stack.callback(library.rd_kafka_mock_cluster_destroy, cluster)
            self._port = int(library.rd_kafka_mock_cluster_bootstraps(cluster).split(b":")[1])

            library.rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, _FIRST_REBALANCE_MS)
            for api, newest in _NEWEST_VERSIONS.items():
                self._command(library.rd_kafka_mock_set_apiversion, cluster, api, 0, newest)
            self.address = f"127.0.0.1:{stack.enter_context(bootstrap_port(self._port))}"
            self._cluster, self._stack = cluster, stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cluster = None
        self._stack.close()

    def create_topic(self, name: str, partitions: int) -> None:
        """Create a topic. One that exists keeps its records and its number of partitions."""
        if self._cluster is None:
            raise OSError("The local Kafka broker is not running.")
        if partitions < 1:
            raise ValueError(f"The topic {name} needs at least one partition, not {partitions}.")
        create = self._library.rd_kafka_mock_topic_create
        code = self._command(create, self._cluster, name.encode(), partitions, 1)
        if code not in (0, cimpl.KafkaError.TOPIC_ALREADY_EXISTS):
            reason = self._library.rd_kafka_err2str(code).decode()
            raise OSError(f"The local Kafka broker could not create the topic {name}: {reason}.")

    def _command(self, function: Callable[..., int], *arguments: object) -> int:
        """Call a function that waits for the mock's thread, and return its error code."""
        # That thread can miss a command that closely follows another, and then sleeps for a
        # second. Any connection wakes it.
        with ThreadPoolExecutor(1) as pool:
            call = pool.submit(function, *arguments)
            while not wait([call], timeout=0.01).done:
                with suppress(ConnectionError):
                    socket.create_connection(("127.0.0.1", self._port)).close()
            return call.result()


def _required(pointer: int | None) -> int:
    if not pointer:
        raise OSError("The local Kafka broker could not start a thread or open a loopback port.")
    return pointer


@contextmanager
def bootstrap_port(broker_port: int) -> Iterator[int]:
    """Relay a free loopback port to `broker_port`, on background threads, and yield it.

    A client opens with the newest ApiVersions request it knows. A broker that finds it too new must
    refuse in the format of version 0; the mock's refusal is malformed, and kafka-python gives up.
    The relay gives that one answer itself and passes everything else through. Clients then learn
    the mock's own port from its metadata, so records do not travel this way.
    """

    class Connection(StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with suppress(OSError):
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
    with suppress(OSError):
        while data := source.recv(2**16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def _refusal(correlation_id: int) -> bytes:
    """An error code and a list of one API, with the oldest and newest version to try instead."""
    answer = struct.pack(
        ">ihihhh", correlation_id, _UNSUPPORTED_VERSION, 1, _API_VERSIONS, 0, _NEWEST_VERSION
    )
    return struct.pack(">i", len(answer)) + answer
