"""Sends a marked test to every recipient, for `lowtide notify test`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from redis import RedisError

from lowtide.config import Connections
from lowtide.config.notifications import DIGEST, ESCALATED, SYSTEM, NotifySettings
from lowtide.events.alerts import ALERT_KINDS
from lowtide.store.study.notifier import NotifierStore

from .recipients import Recipient
from .settings import messages_for

_DUTIES = {
    **{kind: f"{kind} alerts" for kind in ALERT_KINDS},
    ESCALATED: "escalations",
    SYSTEM: "notices about the system",
    DIGEST: "the daily digest",
}


class Outcome(NamedTuple):
    recipient: str
    duties: str
    problem: str | None


def send_tests(connections: Connections, settings: NotifySettings) -> Iterator[Outcome]:
    """Try each recipient once, the chain first and in its order. It needs neither server.

    A recipient that takes the test is no longer reported as failing. Raises ValueError if the
    study has no recipients or no console's address.
    """
    if not settings.is_on:
        raise ValueError(
            "The study has no recipients. Name them under [notify.recipients] in the study file, "
            "and give the file with --study or LOWTIDE_STUDY."
        )
    messages, reached = messages_for(connections, settings), []
    for name in dict.fromkeys((*settings.chain, *settings.recipients)):
        duties = _duties(name, settings)
        problem = Recipient(name, settings.recipients[name]).send(messages.test(duties))
        reached += [] if problem else [name]
        yield Outcome(name, duties, problem)
    with suppress(RedisError):
        state = NotifierStore(connections.open_store())
        for name in reached:
            state.set_failing(name, None)


def _duties(name: str, settings: NotifySettings) -> str:
    duties = [words for route, words in _DUTIES.items() if name in settings.recipients_of(route)]
    if name in settings.chain:
        place = settings.chain.index(name) + 1
        duties.insert(0, f"number {place} of {len(settings.chain)} in the chain")
    return ", ".join(duties) or "none, since no route names this recipient"
