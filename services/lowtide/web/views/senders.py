"""The links and devices that have sent a participant's data, and what taking one back erases."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from datetime import date

from lowtide.events.inputs import TakeBack
from lowtide.features.participants import date_in
from lowtide.features.timeline import date_of
from lowtide.results.reader import partition_for
from lowtide.senders.accounts import known_accounts
from lowtide.senders.taking_back import take_back
from lowtide.store import Commit, Partition
from lowtide.store.alerts import ALERTS
from lowtide.store.post_ids import prefix_of
from lowtide.store.posts import POSTS, TEXT_STATE
from lowtide.store.reviews import REVIEWS
from lowtide.store.senders import REPORTS, SENDERS, TAKEN_BACK, TakenBack
from lowtide.store.sensors import current_consent
from lowtide.wording import counted
from lowtide.wording.alerts import clock

from .links import SERVICES
from .study import StudyView

_DEVICE = "device"
_WRITERS = {"mastodon": "Mastodon", "bluesky": "Bluesky", "x": "X", "reddit": "Reddit"}


@dataclass(frozen=True)
class SenderRow:
    senders: tuple[str, ...]
    """As a `TakeBack` has them."""
    kind: str
    """What it is, in words that name no account."""
    name: str = ""
    sent: str = ""
    linked_service: str = ""
    """The service to which it is linked now, if any."""
    taken_back_at: int = 0

    @property
    def title(self) -> str:
        return f"{self.kind} {self.name}".strip()

    @property
    def is_device(self) -> bool:
        return self.kind.lower() == _DEVICE

    @property
    def is_unused(self) -> bool:
        """Whether it is a link that has sent nothing yet."""
        return bool(self.linked_service and not self.sent)

    @property
    def version(self) -> dict[str, str]:
        state = "taken back" if self.taken_back_at else "in the study"
        return {"Its data": state, "Its link": "in use" if self.linked_service else ""}


def sender_rows(view: StudyView, participant: str) -> list[SenderRow]:
    """Return the accounts, then the devices, and then whatever is taken back and still refused."""
    partition = partition_for(view.store, participant)
    consent = current_consent(partition, participant, view.study.timezone)
    senders = SENDERS.copy(partition, participant, consent)[SENDERS.field]
    posts = Counter(map(prefix_of, POSTS.fields(partition, participant)))
    reports = REPORTS.of(partition, participant)

    def sent(markers: tuple[str, ...]) -> str:
        count, first = sum(posts[each] for each in markers), markers[0]
        found = [counted(count, "post")] if count else []
        found += map(_in_words, sorted(senders[first].days) if first in senders else ())
        found += ["time zones"] if first in reports.zones else []
        return ", ".join(found + (["questionnaires"] if first in reports.answered else []))

    rows = {}
    for service, account, markers, is_linked in known_accounts(partition, participant):
        # Google's accounts have no handle, so the time tells two of them apart.
        linked_at = f"linked at {clock(view.local(account.linked_at))}"
        name = account.handle if prefix_of(markers[0]) else linked_at
        kind = f"{SERVICES[service].title} account"
        rows[markers[0]] = SenderRow(markers, kind, name, sent(markers), service * is_linked)
    known = {"", *(marker for row in rows.values() for marker in row.senders)}
    for marker in sorted({*senders, *posts} - known):
        label = senders[marker].label if marker in senders else ""
        rows[marker] = SenderRow((marker,), *_named(marker, label), sent((marker,)))
    for each in TAKEN_BACK.of(partition, participant):
        if each.accepted_from is None and (marker := each.senders[0]) not in known:
            kind, name = _named(marker, each.label)
            rows[marker] = SenderRow(each.senders, kind, name, taken_back_at=each.time)
    return [*rows.values()]


def losses(view: StudyView, event: TakeBack) -> list[str]:
    """Say what an event would erase, by applying it to a commit that is never run.

    It may raise ArchiveError.
    """
    person, now = event.participant, view.store.now_ms()
    commit = (partition := partition_for(view.store, person)).begin()
    if not (removed := take_back(commit, person, TakenBack.of(event, now), view.study, now, 0)):
        return []
    found = [
        f"Erased: its {_in_words(source)} data, {_span(*map(date_of, days[[0, -1]].tolist()))}."
        for source, days in sorted(removed.days.items())
    ]
    if times := removed.posts:
        zones = view.zones(person)
        span = _span(date_in(zones, min(times)), date_in(zones, max(times)))
        found.append(f"Erased: its {counted(len(times), 'post')}, {span}.")
    if removed.labels:
        found.append(f"Erased: its {counted(removed.labels, 'questionnaire')}.")
    if removed.has_zones:
        found.append("Erased: the time zones that it reported.")
    if removed.behavior_scores:
        scores = counted(removed.behavior_scores, "daily behaviour score")
        found.append(f"Erased: {scores} made with it.")
    return found + _lost_alerts(partition, commit, person)


def _lost_alerts(partition: Partition, commit: Commit, person: str) -> list[str]:
    found, reviews = [], REVIEWS.all(partition, person)
    if gone := reviews.keys() - ALERTS.all(commit, person).keys():
        decided = sum(bool(reviews[each].decisions) for each in gone)
        notes = f", with staff's decisions and notes on {decided}" if decided else ""
        found.append(
            f"Erased: {counted(len(gone), 'alert')} raised with it{notes}. "
            "Any that their other data calls for is raised again."
        )
    if unsure := TEXT_STATE.of(commit, person).alerts_to_check:
        found.append(
            f"Erased: {counted(len(unsure), 'other text alert')} and any notes, "
            "unless their other posts are enough to raise the same."
        )
    return found


def _named(marker: str, label: str) -> tuple[str, str]:
    """Return the kind and name of a sender that is no known link."""
    if prefix_of(marker):
        service, digits, _ = marker.split("-")
        return f"{_WRITERS.get(service, 'Web')} account", f"no. {digits[:6]}"
    kind, _, name = label.partition(":")
    if kind == _DEVICE:
        return _DEVICE.capitalize(), name
    return (f"{SERVICES[kind].title} account", "") if kind in SERVICES else ("Sender", label)


def _in_words(source: str) -> str:
    return source.replace("_", " ")


def _span(first: date, last: date) -> str:
    return f"on {first}" if first == last else f"between {first} and {last}"
