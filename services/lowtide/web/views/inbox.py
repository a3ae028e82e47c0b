"""The inbox: one entry for each participant with alerts, and the counts for its filters."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from lowtide.events.outputs import stable_id
from lowtide.results.reader import partition_for
from lowtide.store.inbox import Inbox, StoredAlert
from lowtide.store.reviews import REVIEWS, AlertIndex
from lowtide.wording import counted

from .study import PAGE_SIZE, Page, StudyView, page_of

_SHOWN_EACH = 5


@dataclass(frozen=True)
class Filter:
    """Selects the alerts that the inbox lists. An empty field matches every alert."""

    status: str = ""
    kind: str = ""
    task: str = ""
    participant: str = ""

    def admits(self, index: AlertIndex) -> bool:
        wanted = (self.status, self.kind, self.task)
        return all(ours in ("", theirs) for ours, theirs in zip(wanted, index, strict=True))


class ParticipantEntry(NamedTuple):
    participant: str
    entries: list[StoredAlert]
    """Their first few alerts that match the filter."""
    total: int


@dataclass(frozen=True)
class InboxView:
    page: Page[ParticipantEntry]
    by_status: Counter[str]
    """Of the whole study, whatever the filter."""
    urgent: int
    """How many open alerts of the whole study are urgent and not past, as in the red bar."""
    past: int
    """How many are urgent and past."""
    wanted: Filter
    counts: Counter[AlertIndex]
    """Of the filter's participant, or of everyone."""

    def count_with(self, **choice: str) -> int:
        """Count the alerts that the filter would match if one choice in it were changed."""
        changed = replace(self.wanted, **choice)
        return sum(count for index, count in self.counts.items() if changed.admits(index))


def inbox(view: StudyView, wanted: Filter, page: int) -> InboxView:
    study_inbox = Inbox(view.store)
    counts = everyones = study_inbox.counts()
    people, most = study_inbox.by_participant(wanted.admits), _SHOWN_EACH
    if person := wanted.participant:
        people, most = [each for each in people if each.participant == person], 10 * PAGE_SIZE
        reviews = REVIEWS.all(partition_for(view.store, person), person)
        counts = Counter(review.index for review in reviews.values())
    shown = page_of(
        people,
        page,
        lambda each: ParticipantEntry(
            each.participant, study_inbox.read(each, most), len(each.alert_ids)
        ),
    )
    by_status: Counter[str] = Counter()
    for index, count in everyones.items():
        by_status[index.status] += count
    by_past = Counter(review.is_past for review in study_inbox.open_urgent().values())
    return InboxView(shown, by_status, by_past[False], by_past[True], wanted, counts)


def inbox_version(view: StudyView) -> str:
    """Return what changes when an alert comes, goes or changes its status."""
    return stable_id(Inbox(view.store).outline())


def red_bar(view: StudyView) -> str:
    """Say how many urgent alerts are open and not past, or return "" if there is none."""
    reviews = Inbox(view.store).open_urgent().values()
    if not (times := [review.listed_at for review in reviews if not review.is_past]):
        return ""
    latest = view.local(max(times))
    return f"{counted(len(times), 'open urgent alert')}, latest {latest.day} {latest:%b %H:%M}"
