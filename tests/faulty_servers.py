"""The local broker and Redis, with the faults that a test can give them."""

import ctypes
from contextlib import contextmanager
from ctypes import c_int, c_int16, c_int32, c_size_t, c_void_p

from lowtide.local.broker import LocalBroker
from lowtide.local.redis_server import LocalRedis

_BROKER_ID = 1
_SIGNATURES = {
    "rd_kafka_mock_broker_error_stack_cnt": (c_int, [c_void_p, c_int32, c_int16, c_void_p]),
    "rd_kafka_mock_broker_push_request_error_rtts": (c_int, [c_void_p, c_int32, c_int16, c_size_t]),
    "rd_kafka_mock_broker_set_rtt": (c_int, [c_void_p, c_int32, c_int]),
    "rd_kafka_mock_broker_set_down": (c_int, [c_void_p, c_int32]),
    "rd_kafka_mock_broker_set_up": (c_int, [c_void_p, c_int32]),
}


class FaultyBroker(LocalBroker):
    def __init__(self):
        super().__init__()
        for name, (result, arguments) in _SIGNATURES.items():
            function = getattr(self._library, name)
            function.restype, function.argtypes = result, arguments

    @contextmanager
    def outage(self):
        """Drop and refuse connections for the length of a `with` block. Records are kept."""
        self._command(self._library.rd_kafka_mock_broker_set_down, self._cluster, _BROKER_ID)
        try:
            yield
        finally:
            self._command(self._library.rd_kafka_mock_broker_set_up, self._cluster, _BROKER_ID)

    @contextmanager
    def delay(self, milliseconds):
        """Hold back every answer for the length of a `with` block."""
        set_delay = self._library.rd_kafka_mock_broker_set_rtt
        self._command(set_delay, self._cluster, _BROKER_ID, milliseconds)
        try:
            yield
        finally:
            self._command(set_delay, self._cluster, _BROKER_ID, 0)

    def fail_requests(self, api, codes):
        """Answer the next requests with this API key with these Kafka error codes, one each."""
        push = self._library.rd_kafka_mock_broker_push_request_error_rtts
        for code in codes:
            push(self._cluster, _BROKER_ID, api, 1, c_int(code), c_int(0))

    def failures_left(self, api):
        """Return how many of the errors given to `fail_requests` no client has met yet."""
        count = c_size_t()
        read = self._library.rd_kafka_mock_broker_error_stack_cnt
        read(self._cluster, _BROKER_ID, api, ctypes.byref(count))
        return count.value


class FaultyRedis(LocalRedis):
    def kill(self):
        """End the server as a crash would. `start` brings it back."""
        self.process.kill()
