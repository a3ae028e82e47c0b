"""Sends messages and tests to recipients, through Apprise. No URL leaves this module."""

from __future__ import annotations

import html
import logging
import os
import re
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from time import monotonic

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType, OverflowMode
from redis import RedisError

from lowtide.config import Connections
from lowtide.config.notifications import DIGEST, ESCALATED, FROM_VARIABLE, SYSTEM, NotifySettings
from lowtide.events.alerts import ALERT_KINDS
from lowtide.monitoring.logs import describe
from lowtide.service import backoff, in_thread
from lowtide.store.study.services import NotifierStore

from .messages import Message, messages_for

logger = logging.getLogger(__name__)


_TIMEOUT_S = 45
_SOCKET_TIMEOUT_S = _TIMEOUT_S + 5  # It only ends the thread of a try that has timed out.
_DUTIES = {
    **{kind: f"{kind} alerts" for kind in ALERT_KINDS},
    ESCALATED: "escalations",
    SYSTEM: "notices about the system",
    DIGEST: "the daily digest",
}


class Recipient:
    """One Apprise URL, or `env:VARIABLE`, that takes a message at a time. Use it from one thread.

    `fault` says why nothing can be sent to it. Such a recipient fails like a dead one, so that a
    mistake in one URL does not keep the others from being told. `ended` is set when a try ends.
    """

    def __init__(self, name: str, address: str, ended: threading.Event | None = None) -> None:
        self.name, self._ended = name, ended
        self.problem: str | None = None
        """Why the last try failed, or None if it did not."""
        self._try: Future[str | None] | None = None
        self._ended_at = 0.0
        self.set_address(address)

    def set_address(self, address: str) -> None:
        """Send to this address from now on, and forget the failures in a row."""
        self._address, self.failures = address, 0
        self.fault: str | None = None
        # A redirect, such as to a sign-in page, ends in a 200 that has delivered nothing.
        # Apprise's own time limit is off, since it needs a small pool of threads that recipients
        # who hang could fill, and that the process would wait for before it exits.
        asset = AppriseAsset(http_redirects=False, async_mode=False, service_timeout=0)
        services = Apprise(asset=asset)
        variable = address.removeprefix(FROM_VARIABLE)
        url = address if variable == address else os.environ.get(variable, "").strip()
        if not url:
            self.fault = f"the variable {variable} is not set"
        elif not services.add(url):
            self.fault = "Apprise does not understand its URL"
        for service in services:
            service.socket_connect_timeout = service.socket_read_timeout = _SOCKET_TIMEOUT_S
            if service.overflow_mode == OverflowMode.TRUNCATE:  # That would cut the link.
                service.overflow_mode = OverflowMode.SPLIT
        self._services = services

    @property
    def is_busy(self) -> bool:
        """True from `start` until `finish` has returned True."""
        return self._try is not None

    @property
    def is_backing_off(self) -> bool:
        return monotonic() - self._ended_at < backoff(self.failures)

    def start(self, message: Message) -> None:
        """Begin a try in another thread."""
        self._try = in_thread(partial(self.send, message), self._ended)

    def finish(self) -> bool:
        """Return True, once, if a try has ended. `problem` then says how."""
        if self._try is None or not self._try.done():
            return False
        self.problem, self._try, self._ended_at = self._try.result(), None, monotonic()
        self.failures = self.failures + 1 if self.problem else 0
        if self.problem:
            logger.warning("%s did not take a message: %s.", self.name, self.problem)
        return True

    def send(self, message: Message) -> str | None:
        """Block until the message is taken and return None, or return why it was not."""
        if self.fault:
            return self.fault
        try:
            return in_thread(partial(self._notify, message)).result(_TIMEOUT_S)
        except TimeoutError:
            return f"no answer in {_TIMEOUT_S} s"

    def _notify(self, message: Message) -> str | None:
        try:
            problems = [_notify(service, message) for service in self._services]
        except Exception as error:  # One service's plugin must not end the notifier.
            logger.warning("Apprise failed: %s", describe(error))
            return "an error in Apprise"
        return next(filter(None, problems), None)


def _notify(service: NotifyBase, message: Message) -> str | None:
    markup = service.resolve_format(NotifyFormat.TEXT)
    body = _body(message, markup)
    with Apprise(service).notify(body, message.title, NotifyType.WARNING, markup) as result:
        return None if result else _cause(" ".join(entry.message for entry in result.logs()))


def _body(message: Message, markup: NotifyFormat) -> str:
    """Write the text and link in a service's markup. Apprise would escape the link as text."""
    lines, link = message.text.splitlines(), message.link
    if markup == NotifyFormat.HTML:
        anchor = link and '<a href="{0}">{0}</a>'.format(html.escape(link))
        return "<br>\n".join(filter(None, [*map(html.escape, lines), anchor]))
    if markup == NotifyFormat.MARKDOWN:
        return "\n\n".join(filter(None, [*lines, link and f"[Open the console]({link})"]))
    return "\n".join(filter(None, [*lines, link]))


def _cause(log: str) -> str:
    """Return the kind of failure in Apprise's log, whose own words may quote the URL."""
    if status := re.search(r"error=(\d{3})\b", log):
        return f"HTTP status {status[1]}" + (", a redirect" if status[1][0] == "3" else "")
    if "Sending email to" in log:
        return "the mail server refused the message"
    if "submitting email" in log:
        return "no connection to the mail server, or it refused the password"
    return "no connection" if "connection" in log.lower() else "try it with `apprise -vv`"


class Recipients(dict[str, Recipient]):
    """Recipients by name. `ended` is set whenever a try ends."""

    def __init__(self, ended: threading.Event | None = None) -> None:
        self._ended = ended

    def configure(self, settings: NotifySettings, route: str | None = None) -> list[str]:
        """Match the recipients of a route, or all, and return those whose address was replaced.

        A try that is under way goes on, and its end is reported as usual.
        """
        names, replaced = settings.recipients_of(route) if route else settings.recipients, []
        for name in self.keys() - names:
            del self[name]
        for name in names:
            address = settings.recipients[name]
            if name not in self:
                self[name] = Recipient(name, address, self._ended)
            elif self[name]._address != address:
                self[name].set_address(address)
                replaced.append(name)
        return replaced

    def finished(self) -> list[Recipient]:
        """Return those whose try has ended since the last call."""
        return [recipient for recipient in self.values() if recipient.finish()]

    def free(self) -> list[str]:
        """Return the names of those who are neither busy nor backing off."""
        return [name for name, each in self.items() if not (each.is_busy or each.is_backing_off)]


def send_tests(
    connections: Connections, settings: NotifySettings
) -> Iterator[tuple[str, str, str | None]]:
    """Try each recipient once, the chain first and in its order. It needs neither server.

    It yields each one's name, duties and problem. One that takes the test is no longer reported as
    failing. Raises ValueError if the study has no recipients or no console's address.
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
        yield name, duties, problem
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
