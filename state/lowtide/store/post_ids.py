"""Replaces the ids of posts that lead to their writer: addresses, and X's and Reddit's numbers.

A new id is `<service>-<account>-<order>-<post>`. All but the service is keyed with the study's hash
key and the participant. This is a stored format, since a later edit must get the same id.
"""

from __future__ import annotations

import re
from hashlib import blake2b
from urllib.parse import urlsplit

from msgspec.structs import replace

from lowtide.events.inputs import Post, PostEvent, milliseconds

from .links import LinkedAccount
from .reader import Reader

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

_EARLY_TWEET = re.compile(r"[1-9]\d{5,13}")
_EARLY_TIMES = range(1_142_899_200_000, 1_289_001_600_000)
"""From March 2006 to November 2010, X's numbers were as short as those that programs choose."""

_DIGITS = "0123456789bcdfghjklmnpqrstvwxyz"
_MOST_ORDERED_BYTES = 100  # An id has at most 256 characters.


def pseudonymous_id(source: Reader, participant: str, post_id: str, time: int) -> str:
    """Return the id under which a post of this time is stored.

    One that its sender chose, or that has been replaced already, is returned as it is.
    """
    if not _may_lead(post_id):
        return post_id
    if time in _EARLY_TIMES and _EARLY_TWEET.fullmatch(post_id):
        prefix, rest = _prefix(source, participant, "x"), post_id
    else:
        for service, form in _FORMS:
            if found := form.match(post_id):
                prefix = _prefix(source, participant, service, **found.groupdict())
                rest = post_id[found.end() :]
                break
        else:
            return post_id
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
