"""A real SMTP server on loopback."""

import asyncio
from contextlib import contextmanager
from email import message_from_bytes, policy
from typing import NamedTuple

from aiosmtpd.controller import Controller

from lowtide.local.children import free_ports


class Email(NamedTuple):
    to: str
    subject: str
    text: str


class Mailbox:
    """Takes mail for `<name>@study.example`, except for the names in `refusing`."""

    def __init__(self, port):
        self.port, self.emails, self.refusing, self.delay_s = port, [], set(), 0

    def url(self, name):
        """The Apprise URL of one person."""
        return f"mailto://127.0.0.1:{self.port}?from=lowtide@study.example&to={name}@study.example"

    def of(self, name):
        """The emails that one person has had, oldest first."""
        return [email for email in self.emails if email.to == name]

    async def handle_DATA(self, server, session, envelope):
        names = [address.partition("@")[0] for address in envelope.rcpt_tos]
        if self.refusing.intersection(names):
            return "451 Try again later"
        message = message_from_bytes(envelope.content, policy=policy.default)
        text = message.get_body(("plain", "html")).get_content()
        self.emails += [Email(name, str(message["Subject"]), text) for name in names]
        await asyncio.sleep(self.delay_s)
        return "250 OK"


@contextmanager
def mailbox():
    box = Mailbox(*free_ports(1))
    server = Controller(box, "127.0.0.1", box.port, server_hostname="localhost", ready_timeout=60)
    server.start()
    try:
        yield box
    finally:
        server.stop()
