"""Checks that the servers which a test started let in nobody without their passwords."""

import socket
import stat
import struct
from contextlib import suppress

import psutil
import pytest
import redis

from lowtide.config import Connections
from lowtide.kafka.connect import why_refused
from lowtide.local.passwords import kafka_access

# Version 0 of two requests, from Kafka's protocol guide: API key, version, correlation id, a null
# client id, and a body. A broker's listener answers the first, and a controller's the second.
_METADATA = struct.pack(">hhih", 3, 0, 1, -1) + bytes(4)
_DESCRIBE_QUORUM = struct.pack(">hhih", 55, 0, 1, -1) + b"\x00\x01\x00"


def listening_ports(processes):
    return {
        each.laddr.port
        for process in processes
        for each in process.net_connections()
        if each.status == psutil.CONN_LISTEN
    }


def answers_strangers(port):
    for request in (_METADATA, _DESCRIBE_QUORUM):
        with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
            connection.sendall(len(request).to_bytes(4) + request)
            with suppress(ConnectionResetError):
                if connection.recv(1):
                    return True
    return False


def assert_closed(redis_port, *kafka_ports):
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", redis_port).dbsize()
    for port in kafka_ports:
        assert not answers_strangers(port)
        guess = Connections.local(kafka=f"127.0.0.1:{port}", **kafka_access("a guess"))
        assert "refused the user or password" in why_refused(guess.kafka_options())


def assert_kept_secret(secrets, folder, processes, printed, allowed=0o600):
    """No secret is printed, logged, on a command line or in a file with a wider mode."""
    public = [printed, *(" ".join(process.cmdline()) for process in processes)]
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            mode = path.stat().st_mode
            # Kafka's indexes are large and nearly empty.
            is_read = stat.S_ISREG(mode) and not path.name.endswith("index")
            if is_read and (stat.S_IMODE(mode) & ~allowed or path.suffix == ".log"):
                public.append(path.read_text(encoding="latin-1"))
    assert not [secret for secret in secrets for text in public if secret in text]
