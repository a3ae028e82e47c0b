"""All that people have taken back, and how a restore takes it out of an older state again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from math import inf
from operator import attrgetter
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from lowtide.config import Study
from lowtide.events import topics
from lowtide.events.alerts import UrgentAlert, decode_alert
from lowtide.events.decoding import decode, encode
from lowtide.events.inputs import (
    Enrolment,
    Event,
    Post,
    PostDeleted,
    TakeBack,
    Withdrawal,
    milliseconds,
)
from lowtide.events.revisions import revision
from lowtide.features.catalog import Catalog
from lowtide.senders import taking_back
from lowtide.store import Commit, Outgoing, Partition, Store, lifecycle
from lowtide.store.alerts import ALERTS, take_back_posts
from lowtide.store.erasures import Erasure, unrecorded
from lowtide.store.features import FEATURES
from lowtide.store.participants import ENROLMENT, StoredEnrolment
from lowtide.store.post_ids import pseudonymous
from lowtide.store.posts import DELETED_POSTS, take_back
from lowtide.store.senders import TAKEN_BACK, TakenBack
from lowtide.store.sensors import SENSOR_STATE, current_consent
from lowtide.store.study.accounts import Account
from lowtide.store.table import Narrowing


class Erased(Struct, omit_defaults=True):
    """People and posts are named by their markers. A stored format."""

    withdrawn: set[str] = set()
    posts: dict[str, dict[str, float]] = {}
    """By person and post: the revision before which no version may stay. A deletion's is inf."""
    enrolments: dict[str, tuple[int, StoredEnrolment]] = {}
    """Each person's latest, after the time at which it was applied."""
    accounts: list[Account] = []
    """All of them, as they were at `accounts_at`."""
    accounts_at: int = 0
    everyone_needs_codes: bool = False
    senders: dict[str, list[TakenBack]] = {}
    """By person: the links and devices that were taken back, oldest first."""

    @classmethod
    def in_redis(cls, store: Store) -> Self:
        """Return what the state knows, which includes all from before there was a journal."""
        erased = cls()
        for partition in store:
            erased.withdrawn.update(partition.markers())
            erased.add(unrecorded(partition))
            for person, enrolment in ENROLMENT.everyones(partition):
                marker = partition.marker(person)
                if enrolment.start:
                    erased._add_enrolment(marker, 0, enrolment)
                erased._add_posts(marker, DELETED_POSTS.floors(partition, person))
                erased._add_senders(marker, TAKEN_BACK.of(partition, person))
        return erased

    def add(self, erasures: Iterable[Erasure]) -> None:
        for each in erasures:
            if each.kind == "withdrawal":
                self.withdrawn.add(each.participant)
            elif each.taken_back:
                self._add_senders(each.participant, [each.taken_back])
            elif each.enrolment:
                self._add_enrolment(each.participant, each.at, each.enrolment)
            else:
                self._add_posts(each.participant, {each.post: each.revised_at or inf})

    def add_events(self, source: Partition, events: Iterable[tuple[Event, int]]) -> None:
        """Add what Kafka holds, given with the time at which it got each."""
        for event, at in events:
            marker = source.marker(event.participant)
            if isinstance(event, Withdrawal):
                self.withdrawn.add(marker)
            elif isinstance(event, TakeBack):
                self._add_senders(marker, [TakenBack.of(event, at)])
            elif isinstance(event, Enrolment):
                sources = None if event.sources is None else tuple(event.sources)
                time = milliseconds(event.time)
                enrolment = StoredEnrolment(time, event.start, event.end, sources=sources)
                self._add_enrolment(marker, at, enrolment)
            elif isinstance(event, Post | PostDeleted) and revision(event):
                for each in pseudonymous(source, event):
                    post = source.post_marker(each.participant, each.id)
                    self._add_posts(marker, {post: revision(each)})

    def merge(self, other: Erased) -> Self:
        """Add another, and forget all but the marker of those who have withdrawn."""
        self.withdrawn |= other.withdrawn
        for person, posts in other.posts.items():
            self._add_posts(person, posts)
        for person, (at, enrolment) in other.enrolments.items():
            self._add_enrolment(person, at, enrolment)
        for person, senders in other.senders.items():
            self._add_senders(person, senders)
        if other.accounts_at > self.accounts_at:
            self.accounts, self.accounts_at = other.accounts, other.accounts_at
            self.everyone_needs_codes = other.everyone_needs_codes
        for person in self.withdrawn:
            self.posts.pop(person, None)
            self.enrolments.pop(person, None)
            self.senders.pop(person, None)
        return self

    def _add_posts(self, person: str, floors: Mapping[str, float]) -> None:
        for post, floor in floors.items():
            known = self.posts.setdefault(person, {})
            known[post] = max(float(floor), known.get(post, -inf))

    def _add_senders(self, person: str, senders: Iterable[TakenBack]) -> None:
        for new in senders:
            known = self.senders.get(person, [])
            if not any(new.is_same(each) and each.accepted_from for each in known):
                others = [each for each in known if not new.is_same(each)]
                self.senders[person] = sorted(
                    [*others, replace(new, label="")], key=attrgetter("time")
                )

    def _add_enrolment(self, person: str, at: int, enrolment: StoredEnrolment) -> None:
        last_at, last = self.enrolments.get(person, (-1, enrolment))
        if (enrolment.time, at) >= (last.time, last_at):
            self.enrolments[person] = at, replace(enrolment, group=None)


class Eraser:
    """Applies `erased` to state that was copied at `taken_at`. No worker may be running."""

    def __init__(self, erased: Erased, study: Study, taken_at: int) -> None:
        self._erased, self._study, self._taken_at = erased, study, taken_at
        self._catalog = Catalog(study.features)
        self.changed: set[str] = set()
        """Those whose state `apply` has changed."""

    def apply(self, partition: Partition, senders: Iterable[str]) -> None:
        """Bring everyone's posts, enrolments and senders up to date.

        `senders` are those of the partition whose edits, deletions or take-backs Kafka holds. They
        need not be on the roster, since the workers may yet read what they wrote first.
        """
        erased, roster = self._erased, set(partition.roster())
        for person in sorted({*roster, *senders}):
            marker, commit = partition.marker(person), partition.begin()
            is_refused = self._study.enrolment.required and marker not in erased.enrolments
            if marker in erased.withdrawn or (is_refused and person not in roster):
                continue
            has_changed = person in roster and self._enrol(partition, commit, person)
            if floors := take_back(commit, person, erased.posts.get(marker, {})):
                take_back_posts(commit, person, floors)
                commit.add_to_roster([person])
            for taken in erased.senders.get(marker, ()):
                position = _position(partition)
                if taking_back.take_back(commit, person, taken, self._study, taken.time, position):
                    has_changed = True
                    commit.add_to_roster([person])
            if has_changed or floors:
                commit.run()
                self.changed.add(person)

    def publishable(self, commit: Commit, outbox: Iterable[Outgoing]) -> Iterator[Outgoing]:
        """Yield the messages of a restored outbox, less what has been erased since."""
        for message in outbox:
            key = message.key or ""
            # A key is an id, which may hold slashes itself, and up to two more parts.
            owners = {key, key.rsplit("/", 1)[0], key.rsplit("/", 2)[0]}
            if not self._erased.withdrawn.isdisjoint(map(commit.marker, owners)):
                if message.value is None:
                    yield message
            elif message.topic == topics.POSTS and self._is_taken_back(commit, message):
                continue
            elif self.changed.isdisjoint(owners) or message.topic not in _RESULTS:
                yield message
            elif message.topic in topics.COMPACTED:
                commit.request_republish([(message.topic, key)])
            else:
                alert = decode_alert(message.value or b"")
                joins = alert.joins if isinstance(alert, UrgentAlert) else None
                if stored := ALERTS.get(commit, key, joins or alert.id):
                    yield message._replace(value=encode(replace(alert, evidence=stored.evidence)))

    def _is_taken_back(self, commit: Commit, forwarded: Outgoing) -> bool:
        if not isinstance(post := decode(forwarded.value, forwarded.timestamp or 0)[0], Post):
            return False
        (post,) = pseudonymous(commit, post)
        floors = self._erased.posts.get(commit.marker(post.participant), {})
        return revision(post) < floors.get(commit.post_marker(post.participant, post.id), 0)

    def _enrol(self, partition: Partition, commit: Commit, person: str) -> bool:
        stored, zone = ENROLMENT.of(commit, person), self._study.timezone
        at, later = self._erased.enrolments.get(commit.marker(person), (0, stored))
        new = replace(later, group=stored.group, earlier=stored.earlier)
        if new == stored or (later.time, at) <= (stored.time, self._taken_at):
            return False
        old_consent = current_consent(commit, person, zone)
        ENROLMENT.save(commit, {person: new})
        narrowing = Narrowing(
            current_consent(commit, person, zone),
            old_consent,
            SENSOR_STATE.of(commit, person),
            FEATURES.days(commit, person),
            self._catalog,
            self._study.behavior.window_days,
            later.earlier[-1].ended_at if later.earlier else at,  # So that it expires as before.
            _position(partition),
        )
        lifecycle.narrow(commit, person, narrowing)
        ENROLMENT.request_backfill(commit, person)
        return True


def _position(partition: Partition) -> int:
    return sum(each.offset + each.rewound for each in partition.progress().values())


_RESULTS = {*topics.COMPACTED, *topics.ALERTS}
