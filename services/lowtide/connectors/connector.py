"""What the poller gives a connector and takes back. Only the poller writes to Kafka or Redis."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import ClassVar, Protocol

import msgspec

from lowtide.events.decoding import InvalidRecord
from lowtide.events.inputs import Event
from lowtide.features.participants import SensorState
from lowtide.store.links import SentItems


class PollError(Exception):
    """A failure whose message tells staff what to do. It holds no token and no post's text."""


class ServiceDown(PollError):
    """The server failed or did not answer. The poller tries again, less and less often."""


class RateLimited(PollError):
    """The service asked for a pause of `seconds`, or of a length that it did not name."""

    def __init__(self, seconds: float | None = None) -> None:
        super().__init__("The service has asked for a pause. Polling goes on by itself.")
        self.seconds = seconds


class NeedsAttention(PollError):
    """Trying again will not help until a person acts, as after a revoked token."""


class NothingShared(NeedsAttention):
    """The person has left every box on the service's consent page unticked."""

    def __init__(self) -> None:
        super().__init__(
            "The participant has allowed Google to share none of the study's data. Send them a "
            "new consent link, and ask them to tick the boxes on Google's page."
        )


@dataclass(frozen=True)
class Account:
    """A participant's account with a service.

    `id` is stable and unique across the service's servers, and `handle` is only for showing.
    """

    id: str
    handle: str = ""
    server: str = ""
    token: str = field(default="", repr=False)


@dataclass(frozen=True)
class Page:
    """One step of a poll. The poller stores the rest only after Kafka has the events.

    `cursor` is what the next poll starts from if this page is the last to be stored. `sent` maps a
    participant to fingerprints by item, with None to forget one. `account` replaces the stored
    one at once, as when a token is rotated or a handle changes. `refused` become dead letters, and
    so does whatever is invalid in `events`.
    """

    events: Sequence[Event]
    cursor: bytes
    sent: Mapping[str, Mapping[str, bytes | None]] = field(default_factory=dict)
    account: Account | None = None
    refused: Sequence[InvalidRecord] = ()


@dataclass(frozen=True)
class Poll:
    """One poll of one linked account. Times are Unix milliseconds.

    Data is wanted from `since` up to but not including `until`, and only of the consented
    `sources`. The poller gives no `cursor` the first time, and again whenever those have widened.
    """

    participant: str
    account: Account
    cursor: bytes | None
    since: int
    until: int
    now: int
    sources: Collection[str]
    sent: SentItems
    before_request: Callable[[str], None]
    """Call it before each request, with what the service counts requests by, such as a host.

    It raises RateLimited if the connector's `limit` allows none now.
    """
    timezone: str = "UTC"
    """The study's zone."""
    sensing: SensorState = field(default_factory=SensorState)
    """It holds the person's own zones, as the study had them when the poll began."""


class AccountConnector(Protocol):
    """A service on which each participant has their own account. Threads share one instance.

    One whose accounts have tokens also has the `revoke` that a `Revocation` calls.
    """

    sources: ClassVar[tuple[str, ...]]
    limit: ClassVar[str]
    """The requests allowed for one key of `before_request`, such as "300 per 5 minutes"."""

    def poll(self, poll: Poll) -> Iterator[Page]:
        """Yield what is new or revised, a page at a time. Raises PollError.

        The poller may stop after any page, and must then get the rest from that page's cursor.
        """

    def check(self) -> str:
        """Try the settings, and return a sentence on what was found. Raises PollError."""


class StudyConnector(Protocol):
    """A service that holds all participants' data, under the study's own credentials."""

    def poll(
        self, cursor: bytes | None, now: int, sent: Callable[[str], SentItems]
    ) -> Iterator[Page]:
        """Do as `AccountConnector.poll` does, for everyone. A cursor must name no participant."""

    def check(self) -> str:
        """Try the settings, and return a sentence on what was found. Raises PollError."""


def fingerprint(value: object) -> bytes:
    """Return a short digest of anything that can be written as JSON. Cursors store these."""
    return blake2b(msgspec.json.encode(value, order="sorted"), digest_size=8).digest()
