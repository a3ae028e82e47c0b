"""A REDCap project's CSV export, read by the study's field map or else by its columns' names."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from lowtide.config.connectors import RedcapSettings
from lowtide.config.study import Study
from lowtide.events.decoding import InvalidRecord
from lowtide.events.inputs import Event, Label

from ..base import ImportOptions, RefusedRow, Source
from ..files import InputFile, UnreadableFile
from ..tabular.cells import Ambiguous, plain
from ..tabular.delimited import Header, possible_headers, titles, whole_rows
from ..tabular.times import is_day_first
from .item_columns import SUMMARIES
from .redcap_columns import guess_fields
from .redcap_records import RecordReader, Row, refusal

KIND = "REDCap export"

_OWN_COLUMNS = {"recordid", "redcapeventname", "redcaprepeatinstance", "redcapsurveyidentifier"}
_LABELLED_COLUMNS = {"eventname", "repeatinstance", "surveytimestamp", "complete"}


def recognise(file: InputFile, options: ImportOptions) -> Source | None:
    """Return the file as a REDCap export if it has REDCap's columns and something to read."""
    for header in possible_headers(file.head):
        names = header.names
        is_marked = _OWN_COLUMNS & {*names} or any(name.endswith("complete") for name in names)
        if not is_marked:
            continue
        study = replace(options.study or Study(), timezone=options.timezone)
        settings = study.connect.redcap or RedcapSettings()
        try:
            written = titles(file.head, header)
            _refuse_labelled(names, written)
            is_mapped = settings.questionnaires or settings.roster
            fields = _present(settings, names) if is_mapped else guess_fields(settings, names)
            if fields is None:
                continue
            items = list(_read(file, header, written, study, fields, options.now_ms))
            if not is_mapped:
                _refuse_codes_from_one(study, items)
        except Ambiguous as error:
            raise UnreadableFile(file.name, f"{error}.") from None
        read = [each.instrument for each in fields.questionnaires] + ["roster"] * bool(
            fields.roster
        )
        return Source(f"{KIND} ({', '.join(dict.fromkeys(read))})", file, items.__iter__)
    return None


def _refuse_labelled(names: Sequence[str], written: Sequence[str]) -> None:
    is_own = "recordid" in names or len(_LABELLED_COLUMNS & {*names}) > 1
    if is_own and (
        "Complete?" in written or ("surveytimestamp" in names and "Record ID" in written)
    ):
        raise Ambiguous(
            "it is a REDCap export with labels, whose headers are questions and not field names; "
            'export it again as "CSV / Microsoft Excel (raw data)"'
        )


def _present(settings: RedcapSettings, names: Sequence[str]) -> RedcapSettings | None:
    """Return the parts of the map that the file has, since a report may hold only some forms."""
    forms = tuple(
        form
        for form in settings.questionnaires
        if any(plain(name) in names for name in form.fields if name not in form.dates)
    )
    roster = settings.roster if settings.roster and plain(settings.roster.start) in names else None
    if forms or roster:
        return replace(settings, questionnaires=forms, roster=roster)
    if guess_fields(settings, names):
        raise Ambiguous("it is a REDCap export with none of the fields that [connect.redcap] names")
    return None


def _place(field: str, names: Sequence[str], written: Sequence[str]) -> int:
    places = [at for at, title in enumerate(written) if title == field]
    places = places or [at for at, name in enumerate(names) if name == plain(field)]
    if not places:
        raise Ambiguous(f"it is a REDCap export that lacks `{field}`, which [connect.redcap] names")
    if places[1:]:
        raise Ambiguous(f"it has two `{written[places[0]]}` columns; remove one")
    return places[0]


def _read(
    file: InputFile,
    header: Header,
    written: Sequence[str],
    study: Study,
    fields: RedcapSettings,
    now: int,
) -> Iterator[Event | RefusedRow]:
    names = header.names
    places = {field: _place(field, names, written) for field in fields.fields}
    key = _record_column(names, places.get(fields.participant or ""))
    records: defaultdict[str, dict[int, Row]] = defaultdict(dict)
    for line, cells, _ in whole_rows(file.lines(track=False), header):
        if "".join(cells[header.width :]).strip():
            raise Ambiguous(f"line {line} has more cells than the header")
        cells = [*cells, *[""] * (header.width - len(cells))]
        records[cells[key].strip()][line] = {name: cells[at].strip() for name, at in places.items()}
    every_cell = (
        cell for rows in records.values() for row in rows.values() for cell in row.values()
    )
    reader = RecordReader(study, fields, is_day_first(every_cell), stops_at_doubt=True)
    people: defaultdict[str, dict[int, Row]] = defaultdict(dict)
    for record, rows in records.items():
        whose = reader.participant(record, list(rows.values()))
        if not record:
            yield from (RefusedRow(at, refusal(None, "The row has no record id.")) for at in rows)
        elif isinstance(whose, InvalidRecord):
            yield RefusedRow(min(rows), whose)
        elif plain(record) in SUMMARIES:
            reason = "The row sums up the others, so it is nobody's answer."
            yield from (RefusedRow(at, refusal(None, reason)) for at in rows)
        elif re.fullmatch(r"\d+[.,]0+", whose):
            raise Ambiguous(
                f"on line {min(rows)}, a spreadsheet seems to have made the id {whose!r} a "
                "decimal number; use the file as REDCap exported it"
            )
        else:
            people[whose] |= rows
    for participant, rows in people.items():
        if enrolment := reader.enrolment(participant, list(rows.values()), now):
            yield _placed(min(rows), enrolment)
        for line, row in rows.items():
            try:
                yield from (_placed(line, each) for each in reader.labels(participant, row, now))
            except Ambiguous as error:
                raise Ambiguous(f"on line {line}, {error}") from None


def _record_column(names: Sequence[str], participant: int | None) -> int:
    """REDCap puts the record's id first, under any name. People move columns about."""
    if "recordid" in names:
        return names.index("recordid")
    first = next(at for at, name in enumerate(names) if name)
    if names[first].endswith(("id", "record", "number", "participant", "subject")):
        return first
    if participant is None:
        raise Ambiguous(
            "it is a REDCap export with no `record_id`; name the id's field as `participant` "
            "under [connect.redcap]"
        )
    return participant


def _placed(line: int, item: Event | InvalidRecord) -> Event | RefusedRow:
    return RefusedRow(line, item) if isinstance(item, InvalidRecord) else item


def _refuse_codes_from_one(study: Study, items: Sequence[Event | RefusedRow]) -> None:
    """REDCap numbers choices from 1 unless told otherwise, which would raise every total."""
    seen: defaultdict[str, set[int | None]] = defaultdict(set)
    for item in items:
        if isinstance(item, Label):
            seen[item.instrument or ""].update(item.items or ())
    for name, answers in seen.items():
        known = study.labels.instrument(name)
        if known and known.greatest_answer + 1 in answers and 0 not in answers:
            raise Ambiguous(
                f"its {name} answers seem to be coded from 1 and not from 0; if so, give a field "
                "map with `first_code = 1` under [connect.redcap]"
            )
