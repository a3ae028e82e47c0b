"""What is not coming in from one participant, and why."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal, NamedTuple

from lowtide.results.reader import partition_for
from lowtide.status.completeness import Census, Participant, read_people
from lowtide.status.overdue import Overdue
from lowtide.status.refusals import Refusal, lets_back
from lowtide.wording import SILENT_HOURS

from .completeness import Quiet, quiet_row
from .study import StudyView

Cause = Literal["enrolment", "consent", "dates", "fault", "mended"]


class Refused(NamedTuple):
    """A person's unresolved refusals that have one cause and one code."""

    cause: Cause
    messages: int
    latest: Refusal
    sources: list[str]
    days: list[date]
    """Of the refused data, those outside the dates of their enrolment, in order."""


@dataclass(frozen=True)
class Gaps:
    quiet: Quiet | None
    """Their silent sources, and those that have never given data."""
    is_explained: bool
    """Whether refusals account for that, so that their devices are not to blame."""
    refused: list[Refused]
    overdue: list[Overdue]


def gaps(view: StudyView, participant: str, refusals: Iterable[Refusal]) -> Gaps:
    """Judge a person as of now, whatever the age of the study's census."""
    store, study = view.store, view.study
    partition = partition_for(store, participant)
    (person,) = read_people(partition, [participant], study.timezone, store.now_ms())
    person.study_has_finished = view.has_finished()
    census = Census(store, study, timedelta(hours=SILENT_HOURS), [person])
    groups: defaultdict[tuple[Cause, str], list[Refusal]] = defaultdict(list)
    for each in refusals:
        groups[_cause(person, each), each.code].append(each)
    refused = [_refused(person, cause, found) for (cause, _), found in sorted(groups.items())]
    row = quiet_row(census, person)
    # Neither a source without consent nor an old log of calls explains a silence.
    newest = max(row.silent.values(), default=date.min)
    is_explained = any(
        each.cause in ("enrolment", "mended") or (each.cause == "dates" and each.days[-1] > newest)
        for each in refused
    )
    return Gaps(row if row.silent or row.missing else None, is_explained, refused, census.overdue)


def _cause(person: Participant, refusal: Refusal) -> Cause:
    if not (excluded := refusal.excluded):
        return "fault"
    if not person.is_enrolled:
        return "enrolment"
    if lets_back(person.enrolment, excluded):  # The refusals were counted before a correction.
        return "mended"
    return "dates" if excluded.days and excluded.source in person.sources else "consent"


def _refused(person: Participant, cause: Cause, found: list[Refusal]) -> Refused:
    excluded = {each.excluded for each in found if each.excluded}
    return Refused(
        cause,
        len(found),
        max(found, key=lambda each: each.time),
        sorted({each.source for each in excluded if each.source}),
        sorted({day for each in excluded for day in each.days if not person.enrolment.covers(day)}),
    )
