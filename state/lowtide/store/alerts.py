"""Stores, publishes and revises alerts of every kind."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from math import inf
from operator import attrgetter
from typing import TypeVar

from msgspec.structs import replace

from lowtide.events.alerts import (
    ALERT_KINDS,
    Alert,
    BaseAlert,
    BehaviorAlert,
    ChangeAlert,
    PostEvidence,
    TextAlert,
    UrgentAlert,
    UrgentEvidence,
    UrgentPost,
    cloud_event_headers,
    decode_alert,
)
from lowtide.events.consent import POSTS
from lowtide.events.decoding import encode
from lowtide.events.inputs import DAY_MS, milliseconds
from lowtide.features.participants import Consent
from lowtide.features.timeline import day_of

from .commit import Commit, Outgoing
from .reader import Reader
from .reviews import REVIEWS, AlertReview
from .set_aside import SET_ASIDE
from .table import Narrowing, Summary, Table

Kind = TypeVar("Kind", bound=BaseAlert)
Quoted = TypeVar("Quoted", PostEvidence, UrgentPost)

_HIDDEN = "erased-"
_MOST_EVENTS = 50


class _Alerts(Table[Alert]):
    """By its id, each alert as JSON, less any text that its writer has taken back."""

    name = "alerts"

    def encode(self, value: Alert) -> bytes:
        return encode(value)

    def decode(self, raw: bytes) -> Alert:
        alert: Alert = decode_alert(raw)
        return alert

    def cut(self, commit: Commit, participant: str, narrowing: Narrowing) -> None:
        """Take out the evidence. The alerts stay, since staff may have acted on them."""
        alerts = ParticipantAlerts(commit, participant)
        for alert in self.all(commit, participant).values():
            if isinstance(alert, TextAlert | UrgentAlert):
                alerts.revise(_without_posts(alerts, alert, narrowing.consent))
            elif not alert.evidence.erased and SET_ASIDE.add_if_excluded(
                commit, participant, narrowing, (self, alert.id), _days(alert)
            ):
                alerts.revise(_without_days(alert))

    def summary(self, source: Reader, participant: str) -> Summary | None:
        count = len(self.fields(source, participant))
        return Summary("alert", count, ", with any reviews and notes") if count else None


ALERTS = _Alerts()


def raise_alert(commit: Commit, alert: Alert, raised_at: int) -> None:
    """Store an alert, list it in the inbox and publish it, all if and when `commit` succeeds.

    The caller must not raise the same id twice, since that would reopen the alert.
    """
    is_past = isinstance(alert, UrgentAlert) and alert.past
    review = AlertReview(alert.kind, alert.task, raised_at, is_past=is_past)
    ALERTS.put(commit, alert.participant, {alert.id: alert})
    REVIEWS.save(commit, alert.participant, alert.id, review)
    publish_alert(commit, alert)


def publish_alert(commit: Commit, alert: Alert) -> None:
    headers = tuple(cloud_event_headers(alert, commit.keys.prefix))
    commit.publish(
        Outgoing(ALERT_KINDS[alert.kind].topic, alert.participant, encode(alert), headers)
    )


class _Index:
    """Finds a person's alerts without going through all of them, as each of their posts would."""

    def __init__(self, alerts: Iterable[Alert]) -> None:
        self.by_id: dict[str, Alert] = {}
        self.by_post: defaultdict[str, set[str]] = defaultdict(set)
        self.with_room: defaultdict[int, set[str]] = defaultdict(set)  # By UTC day.
        self.counts: Counter[tuple[type[BaseAlert], str]] = Counter()
        for alert in alerts:
            self.put(alert)

    def put(self, alert: Alert) -> None:
        if old := self.by_id.get(alert.id):
            self.counts[type(old), old.task] -= 1
        self.by_id[alert.id] = alert
        self.counts[type(alert), alert.task] += 1
        quoted: Sequence[object] = alert.evidence.posts if isinstance(alert, TextAlert) else ()
        if isinstance(alert, UrgentAlert):
            quoted, same_day = alert.evidence.events, milliseconds(alert.time) // DAY_MS
            self.with_room[same_day].discard(alert.id)
            if len(quoted) < _MOST_EVENTS:
                self.with_room[same_day].add(alert.id)
        for post in quoted:
            if isinstance(post, PostEvidence | UrgentPost):
                self.by_post[post.id].add(alert.id)

    def pick(self, kind: type[Kind], ids: Iterable[str]) -> list[Kind]:
        found = (alert for alert in map(self.by_id.get, ids) if isinstance(alert, kind))
        return sorted(found, key=attrgetter("time", "id"))


class ParticipantAlerts:
    """One participant's alerts, as a commit will leave them. Only the partition's owner revises.

    It reads and indexes them once, so while it is in use they must change only through it.
    """

    def __init__(self, commit: Commit, participant: str) -> None:
        self.commit, self.participant = commit, participant

    @cached_property
    def _index(self) -> _Index:
        return _Index(ALERTS.all(self.commit, self.participant).values())

    def of_kind(self, kind: type[Kind]) -> list[Kind]:
        """Return the alerts of one class, oldest first."""
        return self._index.pick(kind, self._index.by_id)

    def quoting(self, kind: type[Kind], post_id: str) -> list[Kind]:
        """Return those of them that may quote a post. `quotes` tells for sure."""
        by_post = self._index.by_post
        ids = {*by_post.get(post_id, ()), *by_post.get(self.hidden_id(post_id), ())}
        return self._index.pick(kind, ids)

    def with_room(self, time: int) -> list[UrgentAlert]:
        """Return the urgent alerts within a day of `time` that can take an event, oldest first."""
        days = range(time // DAY_MS - 1, time // DAY_MS + 2)
        found = self._index.pick(UrgentAlert, (i for d in days for i in self._index.with_room[d]))
        return [alert for alert in found if abs(milliseconds(alert.time) - time) <= DAY_MS]

    def count(self, kind: type[BaseAlert], task: str) -> int:
        return self._index.counts[kind, task]

    def add(self, alert: Alert, raised_at: int) -> None:
        """Do what `raise_alert` does."""
        self._index.put(alert)
        raise_alert(self.commit, alert, raised_at)

    def revise(self, alert: Alert) -> None:
        """Replace the stored copy of an alert, less deleted posts' ids. It is not published."""
        if isinstance(alert, TextAlert):
            alert = alert.with_posts([*map(self._nameless, alert.evidence.posts)])
        elif isinstance(alert, UrgentAlert):
            events = alert.evidence.events
            events = [self._nameless(e) if isinstance(e, UrgentPost) else e for e in events]
            alert = replace(alert, evidence=UrgentEvidence(events=events))
        if self._index.by_id[alert.id] != alert:
            self._index.put(alert)
            ALERTS.put(self.commit, self.participant, {alert.id: alert})

    def review(self, alert_id: str) -> AlertReview:
        """Return an alert's review. The commit raises Conflict if staff decide before it runs."""
        return REVIEWS.watched(self.commit, self.participant, alert_id)

    def save_review(self, alert_id: str, review: AlertReview) -> None:
        REVIEWS.save(self.commit, self.participant, alert_id, review)

    def quotes(self, quoted: PostEvidence | UrgentPost, post_id: str) -> bool:
        """Tell whether a piece of evidence is of this post, even if an enrolment has erased it."""
        return quoted.id == (self.hidden_id(post_id) if _is_hidden(quoted) else post_id)

    def hidden_id(self, post_id: str) -> str:
        """Return what stands for an erased post's id, which may be its address."""
        return _HIDDEN + self.commit.post_marker(self.participant, post_id)

    def _nameless(self, post: Quoted) -> Quoted:
        is_named = post.change == "deleted" and not _is_hidden(post)
        return replace(post, id=self.hidden_id(post.id)) if is_named else post


def take_back_posts(commit: Commit, participant: str, floors: Mapping[str, float]) -> None:
    """Take out of a person's alerts the texts of what `posts.take_back` has returned."""
    alerts = ParticipantAlerts(commit, participant)

    def cut(post: Quoted, **emptied: object) -> Quoted:
        floor = None if _is_hidden(post) else floors.get(commit.post_marker(participant, post.id))
        if floor is None:
            return post
        return replace(
            post, change="deleted" if floor == inf else "edited", sentences=[], **emptied
        )

    for text in alerts.of_kind(TextAlert):
        posts = [
            cut(p, text=None, words=[], other_positive=p.positive, other_negative=p.negative)
            for p in text.evidence.posts
        ]
        alerts.revise(text.with_posts(posts))
    for urgent in alerts.of_kind(UrgentAlert):
        events = [
            cut(event, context=None, length=0) if isinstance(event, UrgentPost) else event
            for event in urgent.evidence.events
        ]
        alerts.revise(replace(urgent, evidence=UrgentEvidence(events=events)))


def _is_hidden(post: PostEvidence | UrgentPost) -> bool:
    return post.change in ("erased", "deleted") and post.id.startswith(_HIDDEN)


def _without_posts(
    alerts: ParticipantAlerts, alert: TextAlert | UrgentAlert, consent: Consent
) -> Alert:
    """Return an alert in which only the time is left of each post outside a consent."""

    def cut(post: Quoted, **emptied: object) -> Quoted:
        if _is_hidden(post) or consent.allows(POSTS, milliseconds(post.time)):
            return post
        change = "deleted" if post.change == "deleted" else "erased"
        return replace(post, id=alerts.hidden_id(post.id), change=change, sentences=[], **emptied)

    if isinstance(alert, UrgentAlert):
        events = [
            cut(event, context=None, length=0) if isinstance(event, UrgentPost) else event
            for event in alert.evidence.events
        ]
        return replace(alert, evidence=UrgentEvidence(events=events))
    sums = dict.fromkeys(("step", "positive", "negative", "other_positive", "other_negative"), 0.0)
    return alert.with_posts([cut(p, text=None, words=[], **sums) for p in alert.evidence.posts])


def _days(alert: BehaviorAlert | ChangeAlert) -> tuple[int, int]:
    """Return its first and last day. A chart also holds the days that its usual was taken from."""
    first = alert.evidence.since if isinstance(alert, ChangeAlert) else alert.evidence.first_date
    charted = (day for finding in alert.evidence.findings for day in finding.values)
    dates = [first, alert.evidence.last_date, *charted]
    return day_of(min(dates)), day_of(max(dates))


def _without_days(alert: BehaviorAlert | ChangeAlert) -> Alert:
    lists = (
        ("votes", "rules", "contributions", "trends") if isinstance(alert, BehaviorAlert) else ()
    )
    emptied: dict[str, list[object]] = {name: [] for name in ("findings", *lists)}
    return replace(alert, evidence=replace(alert.evidence, erased=True, **emptied))
