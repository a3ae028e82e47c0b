"""Opens and checks the connectors that a study file asks for, and imports only those."""

from __future__ import annotations

from collections.abc import Iterator
from pkgutil import resolve_name
from typing import Any, NamedTuple

from redis import RedisError

from lowtide.config import Connections, Study
from lowtide.store import UnusableState
from lowtide.store.connection import explain
from lowtide.store.links import LinkStore
from lowtide.wording import counted

from .connector import PollError
from .linking import NO_KEY, TokenCipher, link_problems

# Each connector's module and class, by the name of its table under `[connect]`.
ACCOUNT_SERVICES = {
    "google_health": "google_health.polling:GoogleHealth",
    "mastodon": "mastodon:Mastodon",
    "bluesky": "bluesky:Bluesky",
}
STUDY_SERVICES = {"redcap": "redcap.polling:Redcap", "aware": "aware.polling:Aware"}
_CLASSES = ACCOUNT_SERVICES | STUDY_SERVICES


def configured(study: Study) -> list[str]:
    """Return the names of the services that the study file asks to have polled."""
    tables = {name: getattr(study.connect, name) for name in _CLASSES}
    if study.connect.redcap and not study.connect.redcap.url:  # A field map for files alone.
        del tables["redcap"]
    if study.connect.aware and not study.connect.aware.host:  # Questionnaires for the gateway.
        del tables["aware"]
    return [name for name, table in tables.items() if table is not None]


def open_connector(name: str, study: Study, connections: Connections) -> Any:
    """Return a configured service's connector. Raises ValueError for settings that cannot work."""
    return resolve_name(f"{__package__}.{_CLASSES[name]}")(study, connections)


class Finding(NamedTuple):
    """One line of `lowtide connect check`."""

    subject: str
    sentence: str
    is_problem: bool = False


def check_settings(connections: Connections, study: Study) -> Iterator[Finding]:
    """Try each configured service, and then the stored links. It sends and stores nothing."""
    services = configured(study)
    for name in services:
        try:
            yield Finding(name, open_connector(name, study, connections).check())
        except (PollError, ValueError, OSError) as error:
            yield Finding(name, str(error), is_problem=True)
    if study.connect.google_health and not connections.token_key:
        yield Finding("tokens", NO_KEY, is_problem=True)
    try:
        links = [link for each in connections.open_store() for link in LinkStore(each).everyones()]
    except (RedisError, UnusableState) as error:
        cause = explain(error) if isinstance(error, RedisError) else error
        yield Finding("links", f"They were not checked. {cause}")
        return
    problems = link_problems(links, services, TokenCipher(connections))
    for cause, count in problems.items():
        sentence = f"{counted(count, 'link')} cannot be polled. {cause}"
        yield Finding("links", sentence, is_problem=True)
    if not problems:
        yield Finding("links", f"These settings fit the study's {counted(len(links), 'link')}.")
