"""Replaces the ids of posts that lead to their writer: addresses, and X's and Reddit's numbers.

A new id is `<service>-<account>-<order>-<post>`. All but the service is keyed with the study's hash
key and the participant. This is a stored format, since a later edit must get the same id.
"""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import blake2b
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from lowtide.events.alerts import (
    Alert,
    PostEvidence,
    TextAlert,
    UrgentAlert,
    UrgentEvidence,
    UrgentPost,
)
from lowtide.events.decoding import InvalidRecord
from lowtide.events.inputs import Post, PostEvent, milliseconds
from lowtide.events.legible import legible_in
from lowtide.events.outputs import DeadLetter

from .links import LinkedAccount
from .reader import Reader

_Quoted = TypeVar("_Quoted", PostEvidence, UrgentPost)

_SITE = r"(?:https?://)?(?:[\w-]+\.)*"
_HOST = r"(?P<host>[^/?#\s]+)"
_FORMS = [
    (service, re.compile(form, re.IGNORECASE | re.ASCII))
    for service, form in (
        ("x", r"(?=\d{15,20}\Z)"),
        ("reddit", r"(?=t[13]_[a-z\d]{2,13}\Z)"),
        ("x", rf"{_SITE}(?:x|twitter)\.com/(?:\w+/status/)?"),
        ("reddit", rf"{_SITE}(?:reddit\.com|redd\.it)/"),
        ("bluesky", rf"(?:at://|(?=did:)|{_SITE}bsky\.app/profile/)(?P<user>[^/]+)"),
        (
            "mastodon",
            rf"(?:https?://|(?=[^/]+\.)){_HOST}/(?:@|users/|(?=ap/))"
            r"(?P<user>(?:ap/users/)?[^/]+)/(?:statuses/)?",
        ),
        ("web", rf"(?:https?://|(?=www\.)){_HOST}"),
        ("web", r"tag:(?P<host>[^,]+),"),  # Mastodon's, until 2017.
    )
]
_may_lead = re.compile(r"\d{6}|t[13]_|tag:|[^/]*/", re.IGNORECASE).match

_EARLY_FORMS = [("x", re.compile(r"(?=[1-9][0-9]{5,13}\Z)")), *_FORMS]
_EARLY_TIMES = range(1_142_899_200_000, 1_289_001_600_000)
"""From March 2006 to November 2010, X's numbers were as short as those that programs choose."""

_ID_FIELD = re.compile(rb'("id"\s*:\s*)("(?:[^"\\]|\\.)*+"?|\d+)')

_DIGITS = "0123456789bcdfghjklmnpqrstvwxyz"
_MOST_ORDERED_BYTES = 100  # An id has at most 256 characters.


def leads_to_writer(post_id: str, time: int) -> bool:
    """Tell whether `pseudonymous_id` replaces an id. It needs no key."""
    return bool(_form_of(post_id, time))


def pseudonymous_id(source: Reader, participant: str, post_id: str, time: int) -> str:
    """Return the id under which a post of this time is stored.

    One that its sender chose, or that has been replaced already, is returned as it is.
    """
    if not (found := _form_of(post_id, time)):
        return post_id
    service, match = found
    prefix = _prefix(source, participant, service, **match.groupdict())
    rest = post_id[match.end() :]
    order = _in_order(rest, key=source.marker(f"order\n{participant}\n{prefix}").encode())
    digest = source.marker(f"post\n{participant}\n{post_id}")
    return f"{prefix}{order}-{digest[:12]}"


def possible_ids(source: Reader, participant: str, post_id: str) -> list[str]:
    """Return each id that a post of unknown time may be stored under, as a deletion needs."""
    return sorted({pseudonymous_id(source, participant, post_id, t) for t in (0, _EARLY_TIMES[0])})


def pseudonymous(source: Reader, event: PostEvent) -> list[PostEvent]:
    """Return an event under its stored id. A deletion comes once for each of `possible_ids`."""
    if not _may_lead(event.id):
        return [event]
    if isinstance(event, Post):
        ids = [pseudonymous_id(source, event.participant, event.id, milliseconds(event.time))]
    else:
        ids = possible_ids(source, event.participant, event.id)
    return [replace(event, id=id_) for id_ in ids]


def pseudonymous_alert(source: Reader, alert: Alert) -> Alert:
    """Return an alert that an earlier release raised, with its posts under their stored ids."""

    def renamed(post: _Quoted) -> _Quoted:
        time = milliseconds(post.time)
        return replace(post, id=pseudonymous_id(source, alert.participant, post.id, time))

    if isinstance(alert, UrgentAlert):
        events = [renamed(e) if isinstance(e, UrgentPost) else e for e in alert.evidence.events]
        return replace(alert, evidence=UrgentEvidence(events=events))
    if isinstance(alert, TextAlert):
        return alert.with_posts([*map(renamed, alert.evidence.posts)])
    return alert


def pseudonymous_json(source: Reader | None, participant: str | None, message: bytes) -> bytes:
    """Replace the ids in a post or a deletion that need not be sound JSON.

    With no `source` or no participant there is no key, so such an id is left empty.
    """
    if b'"post' not in message and b'"text"' not in message:
        return message
    times = {post.id: _time(post) for post in legible_in(message) if isinstance(post, Post)}

    def renamed(found: re.Match[bytes]) -> bytes:
        sent = found[2].strip(b'"').decode(errors="replace")
        with suppress(ValueError, msgspec.DecodeError):
            sent = str(msgspec.json.decode(found[2]))
        if not leads_to_writer(sent, time := times.get(sent, 0)):
            return found[0]
        new = pseudonymous_id(source, participant, sent, time) if source and participant else ""
        return found[1] + msgspec.json.encode(new)

    return _ID_FIELD.sub(renamed, message)


def pseudonymous_refusal(source: Reader | None, refusal: InvalidRecord) -> InvalidRecord:
    """Return a refusal whose copy of the input has no id that leads to its writer.

    A table's row with such an id is not copied, since its other cells may name them too.
    """
    posts = [each for each in refusal.legible if isinstance(each, Post)]
    copy = pseudonymous_json(source, refusal.participant, refusal.original)
    if copy == refusal.original and any(leads_to_writer(post.id, _time(post)) for post in posts):
        copy = b""
    return refusal._replace(original=copy)


def pseudonymous_letter(source: Reader, letter: DeadLetter) -> DeadLetter:
    """Do the same for a dead letter that an earlier release wrote."""
    refusal = InvalidRecord(letter.code, letter.reason, letter.original_bytes, letter.participant)
    new = DeadLetter.of(pseudonymous_refusal(source, refusal), letter.origin)
    return replace(letter, original=new.original, encoding=new.encoding)


def account_prefixes(
    source: Reader, participant: str, service: str, account: LinkedAccount
) -> tuple[str, ...]:
    """Return what the ids of a person's posts from a linked account start with, for `startswith`.

    An account's posts all have one of them. Which one depends on whether its server's addresses
    hold its name, its number or neither, and the last kind cannot tell two accounts there apart.
    """
    if service == "bluesky":
        return (_prefix(source, participant, service, user=account.id),)
    if service != "mastodon":
        return ()
    host = urlsplit(account.server).netloc
    users = account.handle.lstrip("@").partition("@")[0], f"ap/users/{account.id.partition('@')[0]}"
    named = (_prefix(source, participant, service, host, user) for user in users)
    return (*named, _prefix(source, participant, "web", host))


def prefix_of(post_id: str) -> str:
    """Return the start of a stored id that is its account's, or nothing if its sender chose it."""
    return found[0] if (found := re.match(r"[a-z]+-[0-9a-f]{12}-", post_id)) else ""


def _form_of(post_id: str, time: int) -> tuple[str, re.Match[str]] | None:
    """Return the service of an id that leads to its writer, and the part that names the account."""
    if _may_lead(post_id):
        for service, form in _EARLY_FORMS if time in _EARLY_TIMES else _FORMS:
            if match := form.match(post_id):
                return service, match
    return None


def _time(post: Post) -> int:
    """A refused post's time may lack an offset."""
    time = post.time
    if isinstance(time, datetime):
        time = time.replace(tzinfo=time.tzinfo or UTC)
    return milliseconds(time)


def _prefix(source: Reader, participant: str, service: str, host: str = "", user: str = "") -> str:
    digest = source.marker(f"account\n{participant}\n{service}\n{host.lower()}\n{user.lower()}")
    return f"{service}-{digest[:12]}-"


def _in_order(text: str, key: bytes) -> str:
    """Encrypt a text so that it sorts as before, since posts of one time are read in order of id.

    Each byte is raised by a keyed hash of those before it, after Chenette and others (FSE 2016).
    That shows the length, and where and by how much two texts first differ.
    """
    state, digits = blake2b(key=key, digest_size=4), ""
    for byte in text.encode()[:_MOST_ORDERED_BYTES]:
        mask = int.from_bytes(state.digest()) % (len(_DIGITS) ** 2 - 255)
        high, low = divmod(byte + mask, len(_DIGITS))
        digits += _DIGITS[high] + _DIGITS[low]
        state.update(bytes([byte]))
    return digits
