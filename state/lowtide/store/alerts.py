"""Stores, publishes and revises alerts of every kind."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from math import inf
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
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
    WorseningAlert,
    cloud_event_headers,
    decode_alert,
)
from lowtide.events.consent import POSTS
from lowtide.events.decoding import encode
from lowtide.events.inputs import DAY_MS, Post, PostEvent, milliseconds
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
_MOST_EVENTS, _MOST_CHARACTERS = 50, 50_000
"""What fills an urgent alert. Each event that joins one has all of it written again."""
_TEXT, _QUESTIONNAIRES, _WORSENINGS = "text", "questionnaires", "worsenings"


class _Alerts(Table[Alert]):
    """By its id, each alert as JSON, less any text that its writer has taken back.

    Its index finds a person's alerts without reading them all, which each of their posts would
    otherwise do. A field is their marker, a slash and a name. The names from `_lists` and
    `_quoted` have the sorted ids of alerts, and those from `_series` a count.
    """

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
            elif isinstance(alert, WorseningAlert):
                continue  # Questionnaires are kept whatever their date.
            elif not alert.evidence.erased and SET_ASIDE.add_if_excluded(
                commit, participant, narrowing, (self, alert.id), days_behind(alert)
            ):
                alerts.revise(_without_days(alert))

    def index(self, commit: Commit, participant: str) -> None:
        entries = self._entries(commit, participant).items()
        commit.put(commit.keys.alert_index, {f: msgspec.msgpack.encode(v) for f, v in entries})

    def unindex(self, commit: Commit, participant: str) -> None:
        commit.put(commit.keys.alert_index, dict.fromkeys(self._entries(commit, participant)))

    def _entries(self, source: Reader, participant: str) -> dict[str, object]:
        lists: defaultdict[str, list[str]] = defaultdict(list)
        alerts, stem = self.all(source, participant), source.marker(participant)
        for alert_id, alert in sorted(alerts.items()):
            for name in _lists(alert) | _quoted(source, alert, _posts(alert)):
                lists[name].append(alert_id)
        urgent = (alert for alert in alerts.values() if isinstance(alert, UrgentAlert))
        counts = Counter(_series(alert.task, alert.past) for alert in urgent)
        return {f"{stem}/{name}": value for name, value in (*lists.items(), *counts.items())}

    def summary(self, source: Reader, participant: str) -> Summary | None:
        count = len(self.fields(source, participant))
        return Summary("alert", count, ", with any reviews and notes") if count else None


ALERTS = _Alerts()


def raise_alert(commit: Commit, alert: Alert, raised_at: int) -> None:
    """Store an alert, list it in the inbox and publish it, all if and when `commit` succeeds.

    The caller must not raise the same id twice, since that would reopen the alert.
    """
    ParticipantAlerts(commit, alert.participant).add(alert, raised_at)


def publish_alert(commit: Commit, alert: Alert, encoded: bytes | None = None) -> None:
    headers = tuple(cloud_event_headers(alert, commit.keys.prefix))
    topic = ALERT_KINDS[alert.kind].topic
    commit.publish(Outgoing(topic, alert.participant, encoded or encode(alert), headers))


class ParticipantAlerts:
    """One participant's alerts, as a commit will leave them. Only the partition's owner revises.

    It decodes each alert once, so while it is in use they must change only through it. Lists of
    alerts are oldest first.
    """

    def __init__(self, commit: Commit, participant: str) -> None:
        self.commit, self.participant = commit, participant
        self._decoded: dict[str, Alert] = {}

    @cached_property
    def _stem(self) -> str:
        return self.commit.marker(self.participant) + "/"

    def of_kind(self, kind: type[Kind]) -> list[Kind]:
        """Return the alerts of one class. Unlike the other lists, it reads all of the person's."""
        return self._pick(kind, ALERTS.fields(self.commit, self.participant))

    def on_text(self) -> list[TextAlert]:
        """Return the text alerts."""
        return self._pick(TextAlert, self._listed(_TEXT))

    def on_questionnaires(self) -> list[UrgentAlert]:
        """Return the urgent alerts that hold a questionnaire."""
        return self._pick(UrgentAlert, self._listed(_QUESTIONNAIRES))

    def on_worsenings(self) -> list[WorseningAlert]:
        """Return the worsening alerts."""
        return self._pick(WorseningAlert, self._listed(_WORSENINGS))

    def quoting(self, kind: type[Kind], post_id: str) -> list[Kind]:
        """Return the alerts of one class that may quote a post. `quotes` tells for sure."""
        return self._pick(kind, self._listed(self.commit.post_marker(self.participant, post_id)))

    def with_room(self, time: int) -> list[UrgentAlert]:
        """Return the urgent alerts within a day of `time` that can take an event."""
        found = self._pick(UrgentAlert, self._listed(*_rooms_near(time)))
        return [alert for alert in found if abs(milliseconds(alert.time) - time) <= DAY_MS]

    def count_urgent(self, task: str, *, is_past: bool) -> int:
        return int(self._entries([_series(task, is_past)])[0] or 0)

    def add(self, alert: Alert, raised_at: int) -> None:
        """Do what `raise_alert` does."""
        is_past = isinstance(alert, UrgentAlert | WorseningAlert) and alert.past
        review = AlertReview(alert.kind, alert.task, raised_at, is_past=is_past)
        names = _lists(alert) | _quoted(self.commit, alert, _posts(alert))
        wanted = [(t.key(self.commit, self.participant), [alert.id]) for t in (ALERTS, REVIEWS)]
        wanted.append((self.commit.keys.alert_index, [self._stem + name for name in names]))
        next(self.commit.read(wanted))  # One request for all that follows.
        self._put(alert, next(iter(self._get([alert.id])), None))
        self.save_review(alert.id, review)
        publish_alert(self.commit, alert, next(self.commit.read(wanted[:1])))

    def revise(self, alert: Alert) -> None:
        """Replace the stored copy of an alert, less deleted posts' ids. It is not published."""
        if isinstance(alert, TextAlert):
            alert = alert.with_posts([*map(self._nameless, alert.evidence.posts)])
        elif isinstance(alert, UrgentAlert):
            events = alert.evidence.events
            events = [self._nameless(e) if isinstance(e, UrgentPost) else e for e in events]
            alert = replace(alert, evidence=UrgentEvidence(events=events))
        if (old := self._get([alert.id])[0]) != alert:
            self._put(alert, old)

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

    def _get(self, ids: Collection[str]) -> list[Alert]:
        if pairs := [(self.participant, id_) for id_ in ids if id_ not in self._decoded]:
            self._decoded |= {a.id: a for a in ALERTS.get_each(self.commit, pairs) if a}
        return [self._decoded[id_] for id_ in ids if id_ in self._decoded]

    def _pick(self, kind: type[Kind], ids: Collection[str]) -> list[Kind]:
        found = (alert for alert in self._get(ids) if isinstance(alert, kind))
        return sorted(found, key=attrgetter("time", "id"))

    def _entries(self, names: Iterable[str]) -> list[Any]:
        wanted = self.commit.keys.alert_index, [self._stem + name for name in names]
        return [raw and msgspec.msgpack.decode(raw) for raw in self.commit.read([wanted])]

    def _listed(self, *names: str) -> list[str]:
        return [alert_id for ids in self._entries(names) for alert_id in ids or ()]

    def _put(self, alert: Alert, old: Alert | None) -> None:
        commit, self._decoded[alert.id] = self.commit, alert
        ALERTS.put(commit, self.participant, {alert.id: alert})
        had = {post.id for post in _posts(old)}
        quoted = _quoted(commit, alert, (post for post in _posts(alert) if post.id not in had))
        lists = _lists(alert) | quoted
        names = [*lists ^ _lists(old)]
        for name, ids in zip(names, self._entries(names), strict=True):
            others = {*(ids or ())} - {alert.id}
            self._enter(name, sorted({*others, alert.id} if name in lists else others))
        if old and old.task == alert.task:
            return
        for each, change in ((old, -1), (alert, 1)):
            if isinstance(each, UrgentAlert):
                count = self.count_urgent(each.task, is_past=each.past)
                self._enter(_series(each.task, each.past), count + change)

    def _enter(self, name: str, value: list[str] | int) -> None:
        key, field = self.commit.keys.alert_index, self._stem + name
        self.commit.watch(key, field)  # The job raises the `cohort` policy's text alerts.
        self.commit.put(key, {field: msgspec.msgpack.encode(value) if value else None})


def fetch_index(commit: Commit, events: Iterable[PostEvent]) -> None:
    """Read in one request what these events are likely to need of the index."""
    fields: list[str] = []
    for event in events:
        names = [commit.post_marker(event.participant, event.id)]
        if isinstance(event, Post):
            names += _rooms_near(milliseconds(event.time))
            names += (_series("self_harm", is_past) for is_past in (False, True))
        fields += map(f"{commit.marker(event.participant)}/".__add__, names)
    next(commit.read([(commit.keys.alert_index, [*{*fields}])]), None)


def _lists(alert: Alert | None) -> set[str]:
    """Return the names in the index that list an alert, except those of its posts."""
    if isinstance(alert, WorseningAlert):
        return {_WORSENINGS}
    if not isinstance(alert, UrgentAlert):
        return {_TEXT} if isinstance(alert, TextAlert) else set()
    events = alert.evidence.events
    posts = [event for event in events if isinstance(event, UrgentPost)]
    names = {_QUESTIONNAIRES} if len(posts) < len(events) else set()
    characters = sum(len(post.context.text) for post in posts if post.context)
    has_room = len(events) < _MOST_EVENTS and characters < _MOST_CHARACTERS
    return names | {_room(milliseconds(alert.time))} if has_room else names


def _quoted(source: Reader, alert: Alert, posts: Iterable[PostEvidence | UrgentPost]) -> set[str]:
    return {marker_of(source, alert.participant, post) for post in posts}


def marker_of(source: Reader, participant: str, post: PostEvidence | UrgentPost) -> str:
    """Return the marker of a post in an alert, which it keeps when it is erased."""
    if _is_hidden(post):
        return post.id.removeprefix(_HIDDEN)
    return source.post_marker(participant, post.id)


def _posts(alert: Alert | None) -> Sequence[PostEvidence | UrgentPost]:
    if isinstance(alert, UrgentAlert):
        return [event for event in alert.evidence.events if isinstance(event, UrgentPost)]
    return alert.evidence.posts if isinstance(alert, TextAlert) else ()


def _room(time: int) -> str:
    return f"room/{time // DAY_MS}"


def _rooms_near(time: int) -> list[str]:
    return [_room(time + days * DAY_MS) for days in (-1, 0, 1)]


def _series(task: str, is_past: bool) -> str:
    return f"{'past' if is_past else 'current'}/{task}"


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


def days_behind(alert: BehaviorAlert | ChangeAlert) -> tuple[int, int]:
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
