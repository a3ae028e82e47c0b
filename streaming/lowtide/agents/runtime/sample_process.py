"""Applies samples in a child process, so that no post waits for the interpreter's lock.

The worker keeps the consumer, the leases and the turns. It lends the devices' topics for one call
at a time, so the child remembers nothing, and no enrolment or withdrawal is applied beside it.
"""

from __future__ import annotations

import gc
import multiprocessing
import signal
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, suppress
from functools import cache
from socket import socket, socketpair
from threading import Lock
from typing import Any

import msgspec

from lowtide.config import Connections, Study
from lowtide.events import topics
from lowtide.monitoring.logs import describe, log_as_json
from lowtide.store import Conflict, Lease, Store, UnusableState
from lowtide.store.partition import Loan

from .batch import PackedRecords
from .pipeline import Pipeline, Tick

BuildPipeline = Callable[..., Pipeline]
"""Given a study, its store and `only` some topics, returns their agents."""
_Records = dict[str, PackedRecords]
_Request = list[tuple[Loan, _Records]]
"""With no records, it asks for a tick."""
_Reply = list[tuple[Loan, tuple[int, str] | None, bool]]
"""Each loan as it now stands, its place in `_ERRORS` and words if it failed, and `has_more`."""
_ERRORS = (Conflict, UnusableState, OSError)
_OBJECTS_PER_COLLECTION = 500_000


class SampleProcess(AbstractContextManager["SampleProcess"]):
    """The devices' agents behind two of `Pipeline`'s methods.

    Create it before any thread, since it may fork. The child ends with the `with` block, or with
    this process.
    """

    def __init__(self, connections: Connections, study: Study, build: BuildPipeline) -> None:
        ours, theirs = socketpair()
        arguments = theirs, ours, connections, study, build
        self._process = multiprocessing.Process(target=_serve, args=arguments)
        self._process.start()
        theirs.close()
        self._channel, self._calling = _Channel(ours, _Reply), Lock()

    def check(self) -> None:
        """Raise OSError if the child has ended."""
        if (code := self._process.exitcode) is not None:
            raise OSError(f"The process for samples ended with code {code}. Was memory short?")

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.join()

    def apply_partitions(self, batches: Mapping[Lease, _Records]) -> dict[Lease, Exception]:
        outcomes = self._call(batches).items()
        return {lease: each for lease, each in outcomes if isinstance(each, Exception)}

    def tick(self, lease: Lease, wanted: Collection[str]) -> Tick:
        """Tick the devices' topics, which are all that can be `wanted` here."""
        if isinstance(outcome := self._call({lease: {}})[lease], Exception):
            raise outcome
        return Tick(is_rewound=False, has_more=outcome)

    def _call(self, batches: Mapping[Lease, _Records]) -> dict[Lease, Exception | bool]:
        request = [(lease.lend(), records) for lease, records in batches.items()]
        try:
            with self._calling:
                self._channel.send(request)
                reply: _Reply = self._channel.receive()
        except (msgspec.DecodeError, OSError) as error:  # `check` is about to say why.
            return dict.fromkeys(batches, error)
        outcomes: dict[Lease, Exception | bool] = {}
        for lease, (loan, failure, has_more) in zip(batches, reply, strict=True):
            lease.take_back(loan)
            outcomes[lease] = _ERRORS[failure[0]](failure[1]) if failure else has_more
        return outcomes


class _Channel:
    """Sends and receives MessagePack. `multiprocessing.Pipe` would copy a batch more often."""

    def __init__(self, end: socket, received: Any) -> None:
        self._end, self._reader = end, end.makefile("rb")
        self._decode = msgspec.msgpack.Decoder(received).decode

    def send(self, value: object) -> None:
        packed = msgspec.msgpack.encode(value)
        self._end.sendall(len(packed).to_bytes(8))
        self._end.sendall(packed)

    def receive(self) -> Any:
        """Raises msgspec.DecodeError if the other process has ended."""
        return self._decode(self._reader.read(int.from_bytes(self._reader.read(8))))


def collect_seldom() -> None:
    """A batch makes many objects and no cycles, which the collector would keep walking."""
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)


def _serve(
    own_end: socket,
    parents_end: socket,
    connections: Connections,
    study: Study,
    build: BuildPipeline,
) -> None:
    parents_end.close()  # Or the channel would outlive the parent.
    for number in (signal.SIGINT, signal.SIGTERM):  # A terminal or systemd signals both processes.
        signal.signal(number, signal.SIG_IGN)
    log_as_json()
    collect_seldom()
    channel = _Channel(own_end, _Request)

    @cache
    def opened() -> tuple[Store, Pipeline]:
        """Not before the first call: bad settings are for the parent to report."""
        return (store := connections.open_store()), build(study, store, only=topics.DEVICES)

    def answer(request: _Request) -> _Reply:
        try:
            return _work(*opened(), request)
        except Exception as error:
            return [(loan, _worded(error), False) for loan, _ in request]

    with suppress(msgspec.DecodeError, ConnectionError):
        while True:
            channel.send(answer(channel.receive()))


def _work(store: Store, pipeline: Pipeline, request: _Request) -> _Reply:
    store.reread_registration()  # A restore or a rebuild may have changed the key or partitions.
    batches = {store.partition(loan.number).borrow(loan): some for loan, some in request}
    failures = pipeline.apply_partitions({lease: some for lease, some in batches.items() if some})
    reply: _Reply = []
    for lease, some in batches.items():
        has_more = not some and pipeline.tick(lease, topics.DEVICES).has_more
        failure = _worded(failures[lease]) if lease in failures else None
        reply.append((lease.lend(), failure, has_more))
    return reply


def _worded(error: Exception) -> tuple[int, str]:
    for place, kind in enumerate(_ERRORS[:-1]):
        if isinstance(error, kind):
            return place, str(error)
    return len(_ERRORS) - 1, describe(error)
