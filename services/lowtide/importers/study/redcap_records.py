"""Turns REDCap's rows into labels and enrolments by a field map, for its API and its files."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime
from functools import cache
from zoneinfo import ZoneInfo

from msgspec.structs import asdict

from lowtide.config.connectors import QuestionnaireFields, RedcapSettings, RosterFields
from lowtide.config.study import Study
from lowtide.config.wordings import UNKNOWN_ANSWER
from lowtide.events.consent import as_answered
from lowtide.events.decoding import InvalidRecord, decode, encode
from lowtide.events.inputs import EARLIEST_TIME_MS, LATEST_TIME_MS, Enrolment, Label
from lowtide.events.label_dates import LabelTime
from lowtide.events.legible import legible

from ..tabular.cells import (
    NO_VALUE,
    Ambiguous,
    BadCell,
    Notation,
    degrees,
    plain,
    quoted,
    yes_or_no,
)
from ..tabular.times import instant, label_time, study_date
from .item_columns import read_answer, shift_of, unread_answers

Row = Mapping[str, str]
"""Stripped cells by field name. A record has a row for each event and each repeat."""

TIMESTAMP = "_timestamp"
_UNFINISHED = "notcompleted"
_UNDATED = LabelTime(0)


def is_blank(cell: str) -> bool:
    """Return whether a cell holds nothing, as the timestamp of an unfinished survey does too."""
    return not cell or cell.lower() in NO_VALUE or plain(cell) == _UNFINISHED


def refusal(participant: str | None, reason: str, code: str = "invalid_row") -> InvalidRecord:
    """Return a dead letter with no copy of the row, since REDCap is where it must be mended."""
    return InvalidRecord(code, reason, b"", participant)


class RedcapReader:
    """Reads rows by one field map. `day_first` is the order of dates such as 01/02/2026."""

    def __init__(
        self,
        study: Study,
        fields: RedcapSettings,
        day_first: bool | None = None,
        *,
        stops_at_doubt: bool = False,
    ) -> None:
        """Raise ValueError if the map does not fit the study's instruments."""
        self._study, self._fields, self._stops_at_doubt = study, fields, stops_at_doubt
        self._typed = Notation(ZoneInfo(study.timezone), day_first=day_first, time_unit="days")
        self._stamped = replace(self._typed, zone=ZoneInfo(fields.timezone or study.timezone))
        self._forms = [(form, self._task(form)) for form in fields.questionnaires]
        self._wordings = cache(study.labels.wordings)

    def today(self, now: int) -> date:
        """Return the date in the study's zone."""
        return datetime.fromtimestamp(now / 1000, self._typed.zone).date()

    def participant(self, record: str, rows: Sequence[Row]) -> str | InvalidRecord:
        """Return whose record this is. Its id may stand on any one of its rows."""
        name = self._fields.participant
        found = {row[name] for row in rows if row[name]} if name else {record}
        if len(found) == 1 and (only := min(found)) and only.isprintable():
            return only
        fault = f"has no one readable id in `{name}`" if name else "has no readable id"
        return refusal(None, f"REDCap's record {quoted(record)} {fault}, so it was not read.")

    def labels(self, participant: str, row: Row, now: int) -> Iterator[Label | InvalidRecord]:
        """Yield a label for each questionnaire that has any answer, whatever the form's status.

        One with a skipped item or no usable date is still yielded, since it may be urgent.
        One with an answer that cannot be read is refused, with the rest of it as `legible`.
        With `stops_at_doubt`, raises `Ambiguous` for a date that could be either of two.
        """
        for form, task in self._forms:
            faults: list[str] = []
            wordings = self._wordings(form.instrument)
            first = form.first_code
            shift = 0 if first is None else shift_of(self._study.labels, form.instrument, first)
            cells = {n: row[n] for n in form.items if n in row and plain(row[n]) != _UNFINISHED}
            read = [read_answer(cells.get(name, ""), wordings, shift) for name in form.items]
            unread = {n: c for n, c in zip(form.items, read, strict=True) if isinstance(c, str)}
            is_answered = any(each is not None for each in read)
            has_items = is_answered and all(name in row for name in form.items)
            score = None if has_items else self._total(form, row, faults)
            if is_answered or score is not None:
                time, day, offset = self._time(form, row, faults)
                items = [None if isinstance(c, str) else c for c in read] if is_answered else None
                label = Label(participant, task, time, None, form.instrument, score, items)
                label.date, label.utc_offset_s = day, offset
                if unread:
                    reason = f"In REDCap's {form.instrument}, {unread_answers(unread, wordings)}."
                    refused = refusal(participant, reason, UNKNOWN_ANSWER)
                    yield refused._replace(legible=tuple(legible(asdict(label))))
                else:
                    yield next(iter(decode(encode(label), now)[1]), label)
            for fault in faults:
                yield refusal(participant, f"In REDCap's {form.instrument}, {fault}.")

    def enrolment(
        self, participant: str, rows: Sequence[Row], now: int
    ) -> Enrolment | InvalidRecord | None:
        """Return None for someone with no dates, and a refusal at any doubt."""
        if (roster := self._fields.roster) is None:
            return None
        try:
            event = self._enrolment(roster, participant, rows, now)
        except (BadCell, Ambiguous) as error:
            return refusal(participant, f"REDCap's enrolment was not used: {error}.")
        return event and next(iter(decode(encode(event), now)[1]), event)

    def _task(self, form: QuestionnaireFields) -> str:
        labels, name = self._study.labels, form.instrument
        known = labels.instrument(name)
        if known and form.items and len(form.items) != known.items:
            raise ValueError(
                f"{name} has {known.items} scored items, but [connect.redcap] names "
                f"{len(form.items)}."
            )
        if form.task and labels.cutoff(name) is not None:
            return labels.task_named(form.task)
        if known is None:
            raise ValueError(
                f"[connect.redcap] names the instrument {name!r}, which the study lacks. Add it "
                "under [labels.instruments], or give it a cut-off and a `task`."
            )
        return known.task

    def _total(self, form: QuestionnaireFields, row: Row, faults: list[str]) -> float | None:
        if form.total is None or is_blank(row[form.total]):
            return None
        try:
            total = degrees(row[form.total], self._typed)
        except BadCell as error:
            faults.append(f"`{form.total}` {error}")
            return None
        # A calculated total is 0 on a form that nobody has answered.
        is_untouched = form.items or all(is_blank(row[name]) for name in form.dates)
        return None if total < 0 or (total == 0 and is_untouched) else total

    def _time(self, form: QuestionnaireFields, row: Row, faults: list[str]) -> LabelTime:
        for name in form.dates:
            if is_blank(cell := row[name]):
                continue
            is_stamp = name.endswith(TIMESTAMP) and ":" in cell
            try:
                found = (
                    LabelTime(instant(cell, self._stamped))
                    if is_stamp
                    else label_time(cell, self._typed)
                )
            except BadCell:
                found = _UNDATED
            except Ambiguous:
                if self._stops_at_doubt:
                    raise
                found = _UNDATED
            if EARLIEST_TIME_MS <= found.time < LATEST_TIME_MS:
                return found
            faults.append(f"`{name}` is {quoted(cell)}, which is not a usable date")
        return _UNDATED

    def _enrolment(
        self, roster: RosterFields, participant: str, rows: Sequence[Row], now: int
    ) -> Enrolment | None:
        def value(name: str | None) -> str:
            found = {row[name] for row in rows if row[name]} if name else set()
            if len(found) > 1:
                raise BadCell(f"`{name}` differs between this person's events or records")
            return min(found, default="")

        def dated(name: str | None) -> date | None:
            if is_blank(cell := value(name)):
                return None
            try:
                return study_date(cell, self._typed)
            except BadCell as error:
                raise BadCell(f"`{name}` {error}") from None

        start, end = dated(roster.start), dated(roster.end)
        if start is None:
            if end is None:
                return None
            raise BadCell(f"`{roster.start}` is blank")
        if end and end < start:
            raise BadCell(f"it ends on {end}, before it starts on {start}")
        if start > self.today(now) and not self._study.enrolment.required:
            raise BadCell(f"it starts on {start}, in the future, and would erase all earlier data")
        answers = {}
        for source, name in roster.consent.items():
            if not (cell := value(name)):
                raise BadCell(f"`{name}` is blank; answer yes or no")
            try:
                answers[source] = bool(yes_or_no(cell, self._typed))
            except BadCell as error:
                raise BadCell(f"`{name}` {error}") from None
        group = roster.groups.get(value(roster.group), value(roster.group)) or None
        return Enrolment(participant, now, start, end, group, as_answered(None, answers))
