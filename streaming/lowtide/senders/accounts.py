"""Says under which senders a linked account's data is stored, and removes an account's posts."""

from __future__ import annotations

from typing import NamedTuple

from lowtide.events.inputs import milliseconds
from lowtide.store import Commit
from lowtide.store.archived import ARCHIVED
from lowtide.store.links import LINKS, LinkedAccount, sender_name
from lowtide.store.post_ids import account_prefixes, prefix_of
from lowtide.store.posts import DELETED_POSTS, NEW_POSTS, POSTS, POSTS_FILE, TEXTS, kept_posts
from lowtide.store.reader import Reader
from lowtide.store.senders import sender_marker
from lowtide.store.set_aside import SET_ASIDE
from lowtide.store.waiting_posts import WAITING_POSTS


class KnownAccount(NamedTuple):
    """An account that is or was linked. The first of its `senders` is no other account's."""

    service: str
    account: LinkedAccount
    senders: tuple[str, ...]
    is_linked: bool


def known_accounts(source: Reader, participant: str) -> list[KnownAccount]:
    """Return a person's accounts that have not been taken back, the linked ones last."""

    def known(service: str, account: LinkedAccount, *, is_linked: bool) -> KnownAccount:
        own = account_prefixes(source, participant, service, account)
        marker = sender_marker(source, sender_name(service, account))
        return KnownAccount(service, account, own or (marker,), is_linked)

    links = LINKS.of(source, participant).values()
    return [
        *(known(*each, is_linked=False) for each in LINKS.unlinked(source, participant).values()),
        *(known(link.service, link.account, is_linked=True) for link in links),
    ]


class RemovedPosts(NamedTuple):
    times: dict[str, int]
    """By id."""
    markers: set[str]
    """Those of all of the account's posts, including the ones that it had deleted."""


def remove_posts(commit: Commit, participant: str, senders: tuple[str, ...]) -> RemovedPosts:
    """Erase the posts whose ids have these prefixes. It may raise ArchiveError."""
    if not (prefixes := tuple(each for each in senders if prefix_of(each))):
        return RemovedPosts({}, set())
    WAITING_POSTS.keep_where(commit, participant, lambda event: not event.id.startswith(prefixes))
    kept, held = kept_posts(commit, participant), SET_ASIDE.held(commit, participant, POSTS)
    times = {id_: POSTS.decode(raw).time for id_, raw in held.items() if raw}
    times |= {id_: milliseconds(post.time) for id_, post in kept.items()}
    times |= {id_: post.time for id_, post in POSTS.all(commit, participant).items()}
    times = {id_: time for id_, time in times.items() if id_.startswith(prefixes)}
    for table in (POSTS, TEXTS, NEW_POSTS):
        table.put(commit, participant, dict.fromkeys(times))
    SET_ASIDE.release(commit, participant, POSTS, times)
    # The others come back from the archive, so that the next pass writes their file anew.
    NEW_POSTS.add(commit, participant, (post for post in kept.values() if post.id not in times))
    ARCHIVED.put(commit, participant, {POSTS_FILE: None})
    deleted = [
        m for m, prefix in DELETED_POSTS.all(commit, participant).items() if prefix in prefixes
    ]
    DELETED_POSTS.put(commit, participant, dict.fromkeys(deleted))
    return RemovedPosts(times, {*deleted, *(commit.post_marker(participant, i) for i in times)})
