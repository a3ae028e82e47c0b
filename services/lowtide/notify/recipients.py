"""Sends one message to one recipient, through Apprise. No URL leaves this module."""

from __future__ import annotations

import html
import logging
import os
import re
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from time import monotonic

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType, OverflowMode

from lowtide.config.notifications import FROM_VARIABLE
from lowtide.monitoring.logs import describe

from .messages import Message
from .schedule import backoff_ms

logger = logging.getLogger(__name__)

_TIMEOUT_S = 45
_SOCKET_TIMEOUT_S = _TIMEOUT_S + 5  # It only ends the thread of a try that has timed out.


class Recipient:
    """One Apprise URL, or `env:VARIABLE`.

    `fault` says why nothing can be sent to it. Such a recipient fails like a dead one, so that a
    mistake in one URL does not keep the others from being told.
    """

    def __init__(self, name: str, address: str) -> None:
        self.name, self._address = name, address
        self.fault: str | None = None
        # A redirect, such as to a sign-in page, ends in a 200 that has delivered nothing.
        # Apprise's own time limit is off, since it needs a small pool of threads that recipients
        # who hang could fill, and that the process would wait for before it exits.
        asset = AppriseAsset(http_redirects=False, async_mode=False, service_timeout=0)
        self._services = Apprise(asset=asset)
        variable = address.removeprefix(FROM_VARIABLE)
        url = address if variable == address else os.environ.get(variable, "").strip()
        if not url:
            self.fault = f"the variable {variable} is not set"
        elif not self._services.add(url):
            self.fault = "Apprise does not understand its URL"
        for service in self._services:
            service.socket_connect_timeout = service.socket_read_timeout = _SOCKET_TIMEOUT_S
            if service.overflow_mode == OverflowMode.TRUNCATE:  # That would cut the link.
                service.overflow_mode = OverflowMode.SPLIT

    def has_address(self, address: str) -> bool:
        return address == self._address

    def send(self, message: Message) -> str | None:
        """Block until the message is taken and return None, or return why it was not."""
        if self.fault:
            return self.fault
        try:
            return _in_thread(partial(self._notify, message)).result(_TIMEOUT_S)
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


def _in_thread(send: Callable[[], str | None]) -> Future[str | None]:
    """Call `send`, which must not raise, from a thread that the process does not wait for."""
    outcome: Future[str | None] = Future()
    threading.Thread(target=lambda: outcome.set_result(send()), daemon=True).start()
    return outcome


def _cause(log: str) -> str:
    """Apprise's own words may quote the URL, so only the kind of failure is taken from them."""
    if status := re.search(r"error=(\d{3})\b", log):
        return f"HTTP status {status[1]}" + (", a redirect" if status[1][0] == "3" else "")
    if "Sending email to" in log:
        return "the mail server refused the message"
    if "submitting email" in log:
        return "no connection to the mail server, or it refused the password"
    return "no connection" if "connection" in log.lower() else "try it with `apprise -vv`"


class Sender:
    """Sends to one recipient from a thread, a message at a time, and counts failures in a row.

    Use it from one thread. `on_done` is called from another when a try ends.
    """

    def __init__(self, recipient: Recipient, on_done: Callable[[], None] = lambda: None) -> None:
        self.recipient, self._on_done = recipient, on_done
        self.failures = 0
        self.problem: str | None = None
        """Why the last try failed, or None if it did not."""
        self._try: Future[str | None] | None = None
        self._ended = 0.0

    @property
    def is_busy(self) -> bool:
        """True from `start` until `finish` has returned True."""
        return self._try is not None

    @property
    def is_backing_off(self) -> bool:
        return (monotonic() - self._ended) * 1000 < backoff_ms(self.failures)

    def start(self, message: Message) -> None:
        self._try = _in_thread(partial(self.recipient.send, message))
        self._try.add_done_callback(lambda _: self._on_done())

    def finish(self) -> bool:
        """Return True, once, if a try has ended. `problem` then says how."""
        if self._try is None or not self._try.done():
            return False
        self.problem, self._try, self._ended = self._try.result(), None, monotonic()
        self.failures = self.failures + 1 if self.problem else 0
        if self.problem:
            logger.warning("%s did not take a message: %s.", self.recipient.name, self.problem)
        return True


def update_senders(
    senders: dict[str, Sender], addresses: Mapping[str, str], on_done: Callable[[], None]
) -> list[str]:
    """Make `senders` match the addresses, and return the names whose address was replaced.

    A try that is under way goes on, and its end is reported as usual.
    """
    for name in senders.keys() - addresses.keys():
        del senders[name]
    replaced = []
    for name, address in addresses.items():
        if name not in senders:
            senders[name] = Sender(Recipient(name, address), on_done)
        elif not senders[name].recipient.has_address(address):
            senders[name].recipient, senders[name].failures = Recipient(name, address), 0
            replaced.append(name)
    return replaced
