"""Connects to a Redis server or cluster, explains its errors, and has it rewrite its files."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any
from urllib.parse import urlsplit

from redis import Redis, RedisCluster, exceptions
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

_CONNECT_TIMEOUT_S = 5
_WRITING = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")


@dataclass(frozen=True)
class RedisServer:
    """A Redis URL and further options for redis-py.

    Either may hold a password, so neither appears in the `repr`. Raises ValueError for a malformed
    URL.
    """

    url: str = field(repr=False)
    options: dict[str, Any] = field(default_factory=dict, repr=False)
    timeout_s: float = 30
    retries_timeouts: bool = True
    """A write that has timed out may yet be done, and its repeat then reports a conflict."""

    def __post_init__(self) -> None:
        if not _is_url(self.url):
            raise ValueError(
                "LOWTIDE_REDIS must read like redis://host:6379, or rediss://host:6379 for TLS. "
                "Give a password that has punctuation as LOWTIDE_REDIS_PASSWORD."
            )

    def connect(self) -> Any:
        """Ask the server whether it is part of a cluster, and return the client that fits.

        Blocks, and may raise RedisError.
        """
        timeouts = (exceptions.TimeoutError, TimeoutError) if self.retries_timeouts else ()
        options = {
            **self.options,
            "socket_timeout": self.timeout_s,
            "socket_connect_timeout": min(self.timeout_s, _CONNECT_TIMEOUT_S),
            # One retry mends a connection that Redis closed. A repeated commit fails its checks.
            "retry": Retry(NoBackoff(), 1, (exceptions.ConnectionError, *timeouts)),
        }
        single: Any = Redis.from_url(self.url, **options)
        hello = single.execute_command("HELLO")  # Unlike INFO, no ACL can forbid it.
        if not isinstance(hello, dict):
            hello = dict(zip(hello[::2], hello[1::2], strict=True))
        if hello[b"mode"] != b"cluster":
            return single
        single.close()
        return _raising_redis_errors(_Cluster.from_url)(self.url, **options)


def explain(error: exceptions.RedisError) -> str:
    """Return what went wrong and which setting to look at."""
    cause = str(error).rpartition("caused error: ")[2]  # What comes before may quote a post.
    if isinstance(error, exceptions.AuthenticationError):
        return (
            "Redis refused the user or password. "
            "Check LOWTIDE_REDIS_USER and LOWTIDE_REDIS_PASSWORD."
        )
    if isinstance(error, exceptions.NoPermissionError):
        return f"Redis's ACL is too narrow: {cause}. docs/security.md gives the one to use."
    if isinstance(error, exceptions.OutOfMemoryError):
        return "Redis is full, so nothing can be stored. Raise its maxmemory."
    if isinstance(error, exceptions.ReadOnlyError) or cause.startswith(("MISCONF", "NOREPLICAS")):
        return f"Redis refuses writes: {cause}"
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        return f"Redis's certificate is not trusted. Check LOWTIDE_REDIS_CA. {cause}"
    if "_ALERT_" in cause:
        return f"Redis refused the TLS connection. Check LOWTIDE_REDIS_CERT. {cause}"
    if any(words in cause for words in ("reset by peer", "closed by server", "Broken pipe", "EOF")):
        return (
            "Redis hung up. It may be stopping, or want TLS (rediss://) or another "
            f"client certificate (LOWTIDE_REDIS_CERT). {cause}"
        )
    return f"Redis: {cause} Start it with `lowtide up`, or set LOWTIDE_REDIS. Is its disk full?"


def rewrite_files(redis: Any, beat: Callable[[], None]) -> None:
    """Have every server write its files anew, so that they hold nothing that has been deleted.

    Blocks, and calls `beat` meanwhile. Raises OSError, after trying every server, if one fails.
    """
    is_cluster = isinstance(redis, RedisCluster)
    servers = list(map(redis.get_redis_connection, redis.get_nodes())) if is_cluster else [redis]
    problems = []
    for server in servers:
        try:
            if server.info("persistence")["aof_enabled"]:
                _write_file(server, "BGREWRITEAOF", "aof_last_bgrewrite_status", beat)
            if server.config_get("save")["save"]:
                _write_file(server, "BGSAVE", "rdb_last_bgsave_status", beat)
        except (exceptions.ResponseError, OSError) as error:
            problems.append(f"{error}.")
        except exceptions.RedisError as error:
            problems.append(explain(error))
    if problems:
        raise OSError(
            "Redis did not rewrite its files, so they may hold what has been deleted. "
            f"docs/security.md says what it must allow. It said: {' '.join(problems)}"
        )


def _write_file(server: Any, command: str, outcome: str, beat: Callable[[], None]) -> None:
    def when_idle() -> Any:
        while any(map((state := server.info("persistence")).get, _WRITING)):
            beat()
            time.sleep(0.05)
        return state

    when_idle()  # What is being written now may be from before a deletion.
    try:
        server.execute_command(command)
    except exceptions.ResponseError as error:
        if "already in progress" not in str(error):  # That began since, and so does as well.
            raise
    if when_idle()[outcome] != "ok":
        raise OSError(f"{command} failed. Its disk may be full: see its log")


def _is_url(url: str) -> bool:
    # An unescaped / ? or # in a password makes its start the port, which errors would quote.
    try:
        parse_url(url)  # type: ignore[no-untyped-call]
    except ValueError:
        return False
    parts = urlsplit(url)
    return parts.scheme == "unix" or url.count("@") == parts.netloc.count("@")


def _raising_redis_errors(call: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a call so that an unreachable cluster raises a RedisError, which callers catch.

    redis-py raises RedisClusterException for it, which is not a RedisError.
    """

    @wraps(call)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        try:
            return call(*arguments, **options)
        except exceptions.RedisClusterException as error:
            raise exceptions.ConnectionError(str(error)) from error

    return wrapped


class _Cluster(RedisCluster):
    execute_command = _raising_redis_errors(RedisCluster.execute_command)

    def pipeline(self, transaction: Any = None, shard_hint: Any = None) -> Any:
        pipeline: Any = super().pipeline(transaction, shard_hint)  # type: ignore[no-untyped-call]
        pipeline.execute = _raising_redis_errors(pipeline.execute)
        return pipeline
