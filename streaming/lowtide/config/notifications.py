"""Who is told of what: the study file's `[notify]` table. docs/notifications.md describes it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct

from lowtide.events.alerts import ALERT_KINDS

URGENT, ESCALATED, SYSTEM, DIGEST = "urgent", "escalated", "system", "digest"
ROUTES = (*ALERT_KINDS, ESCALATED, SYSTEM, DIGEST)
FROM_VARIABLE = "env:"

_NAME = re.compile(r"\w[\w .'()-]{0,59}")
_URL = re.compile(rf"{FROM_VARIABLE}[A-Za-z_][A-Za-z0-9_]*|[A-Za-z0-9]+://.+")


class NotifySettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    recipients: dict[str, str] = {}
    """A name to an Apprise URL, or to `env:VARIABLE` for a variable that holds one."""
    routes: dict[str, tuple[str, ...] | str] = {}
    """A kind of alert, `escalated`, `system` or `digest` to the names of its recipients."""
    chain: tuple[str, ...] = ()
    """Who is told of an urgent alert, one after another, while it is open."""
    after_minutes: Annotated[float, Meta(gt=0, le=1440)] = 15
    digest_hour: Annotated[int, Meta(ge=0, le=23)] = 9
    """The hour, in the study's zone, from which each day's digest is sent."""
    console_url: str | None = None

    def __post_init__(self) -> None:
        for number, (name, url) in enumerate(self.recipients.items(), 1):
            # Neither is quoted, since a URL in the wrong place may hold a password.
            if not _NAME.fullmatch(name):
                raise ValueError(
                    f"the name of recipient {number} must be up to 60 letters, digits, spaces, "
                    "dots or hyphens"
                )
            if not _URL.fullmatch(url):
                raise ValueError(
                    f"the recipient {name!r} needs an Apprise URL, such as mailtos://..., or "
                    "env:VARIABLE"
                )
        for route in self.routes:
            if route not in ROUTES:
                raise ValueError(f"there is no route {route!r}; the routes are {', '.join(ROUTES)}")
            self._check_names(f"the route {route!r}", self._listed(route))
        self._check_names("the chain", self.chain)
        if len(set(self.chain)) < len(self.chain):
            raise ValueError("the chain names a recipient twice")
        for route in (URGENT, ESCALATED, SYSTEM):
            if self.is_on and not self.recipients_of(route):
                raise ValueError(f"the route {route!r} needs at least one recipient")
        if self.console_url is not None and not is_web_address(self.console_url):
            raise ValueError("console_url must be an address such as https://study.example.org")

    def __repr__(self) -> str:
        return f"NotifySettings(recipients={list(self.recipients)})"  # A URL may hold a password.

    @property
    def is_on(self) -> bool:
        return bool(self.recipients)

    @property
    def all_routes(self) -> dict[str, tuple[str, ...]]:
        return {route: self.recipients_of(route) for route in ROUTES}

    def recipients_of(self, route: str) -> tuple[str, ...]:
        """Return the names of those who are told at once on a route.

        A route that the file leaves out goes to every recipient, so that nothing is dropped
        unasked. The first in the chain is always told of an urgent alert, and with no `urgent`
        route is the only one. The digest goes only to those whom the file names.
        """
        if route == URGENT and self.chain:
            return tuple(dict.fromkeys((self.chain[0], *self._listed(route))))
        is_listed = route in self.routes or route == DIGEST
        return self._listed(route) if is_listed else tuple(self.recipients)

    def _listed(self, route: str) -> tuple[str, ...]:
        names = self.routes.get(route, ())
        return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))

    def _check_names(self, place: str, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.recipients:
                shown = repr(name) if _NAME.fullmatch(name) else "something"
                raise ValueError(
                    f"{place} names {shown}, which is not under [notify.recipients] "
                    f"({', '.join(self.recipients) or 'there are none'})"
                )


def is_web_address(text: str) -> bool:
    return bool(re.fullmatch(r"https?://\S+", text))
