"""An in-memory Kafka broker: librdkafka's mock cluster, which speaks the real wire protocol.

It runs on a native thread of this process and listens on loopback only. docs/deployment.md
lists how it differs from Apache Kafka.
"""

import ctypes
from ctypes import c_char_p, c_int, c_int16, c_int32, c_size_t, c_void_p
from functools import cache
from typing import Any, Self

from confluent_kafka import cimpl

_PRODUCER = 0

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
        settings = library.rd_kafka_conf_new()
        # The cluster needs a client to own it, which would warn that it has no servers.
        library.rd_kafka_conf_set(settings, b"log_level", b"0", None, 0)
        self._owner = library.rd_kafka_new(_PRODUCER, settings, None, 0)
        self._cluster = self._owner and library.rd_kafka_mock_cluster_new(self._owner, 1)
        if not self._cluster:
            raise OSError("The local Kafka broker could not open a port on 127.0.0.1.")
        library.rd_kafka_mock_group_initial_rebalance_delay_ms(self._cluster, 0)
        self.address = library.rd_kafka_mock_cluster_bootstraps(self._cluster).decode()
        return self

    def __exit__(self, *exception: object) -> None:
        self._library.rd_kafka_mock_cluster_destroy(self._cluster)
        self._cluster = None
        self._library.rd_kafka_destroy(self._owner)

    def create_topic(self, name: str, partitions: int) -> None:
        """Create a topic. One that exists keeps its records and its number of partitions."""
        if self._cluster is None:
            raise OSError("The local Kafka broker is not running.")
        if partitions < 1:
            raise ValueError(f"The topic {name} needs at least one partition, not {partitions}.")
        code = self._library.rd_kafka_mock_topic_create(self._cluster, name.encode(), partitions, 1)
        if code not in (0, cimpl.KafkaError.TOPIC_ALREADY_EXISTS):
            reason = self._library.rd_kafka_err2str(code).decode()
            raise OSError(f"The local Kafka broker could not create the topic {name}: {reason}.")
