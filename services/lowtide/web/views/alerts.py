"""The inbox, and one alert's evidence."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from lowtide.client.results import home_of
from lowtide.events.outputs import Alert, PostEvidence, TextAlert, decode_alert, stable_id
from lowtide.ss3.colouring import strongest_weight
from lowtide.store.cases import Case, Tray
from lowtide.store.inbox import Filed, Inbox, alerts_of

from ..charts import course_chart, trends_chart
from .courses import Course, person_zone, text_courses
from .study import Page, StudyView, locate


class Entry(NamedTuple):
    alert: Alert
    case: Case

    @classmethod
    def of(cls, filed: Filed) -> Entry:
        return cls(decode_alert(filed.alert), filed.case)


@dataclass(frozen=True)
class Filter:
    """An empty field lets everything through."""

    status: str = ""
    kind: str = ""
    task: str = ""
    participant: str = ""

    def admits(self, tray: Tray) -> bool:
        wanted = (self.status, self.kind, self.task)
        return all(ours in ("", theirs) for ours, theirs in zip(wanted, tray, strict=True))


@dataclass(frozen=True)
class InboxView:
    page: Page[Entry]
    by_status: Counter[str]
    """Of the whole study, whatever the filter."""


def inbox(view: StudyView, wanted: Filter, page: int) -> InboxView:
    trays = Inbox(view.store)
    counts = trays.counts()
    if wanted.participant:
        theirs = alerts_of(home_of(view.store, wanted.participant), wanted.participant)
        theirs = [each for each in theirs if wanted.admits(each.case.tray)]
        number, rows = locate(page, total := len(theirs))
        found = theirs[rows]
    else:
        total = sum(count for tray, count in counts.items() if wanted.admits(tray))
        number, rows = locate(page, total)
        found = trays.newest(wanted.admits, rows)
    by_status: Counter[str] = Counter()
    for tray, count in counts.items():
        by_status[tray.status] += count
    return InboxView(Page([Entry.of(each) for each in found], number, total), by_status)


def inbox_version(view: StudyView) -> str:
    """Return what changes when an alert comes, goes or changes its status."""
    return stable_id(Inbox(view.store).outline())


@dataclass(frozen=True)
class Evidence:
    alert: Alert
    chart: str | None
    posts: list[PostEvidence]
    strongest: float = 0
    course: Course | None = None


def evidence(view: StudyView, alert: Alert) -> Evidence:
    if not isinstance(alert, TextAlert):
        return Evidence(alert, trends_chart(alert.evidence) if alert.evidence.trends else None, [])
    # A long post's text is cut, but its words are chosen from all of it.
    posts = [
        replace(post, words=[word for word in post.words if word.end <= len(post.text or "")])
        for post in alert.evidence.posts
    ]
    strongest = strongest_weight([word for post in posts for word in post.words])
    zone = person_zone(view, alert.participant)
    course = text_courses(view, alert.participant, [alert.task], zone).get(alert.task)
    chart = course_chart(course, alert.time.astimezone(zone)) if course else None
    return Evidence(alert, chart, posts, strongest, course)
