"""Finds a questionnaire's item columns however people name them, and makes labels of a row."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC
from typing import NamedTuple

from lowtide.config.instruments import INSTRUMENTS, Instrument, look_up, plain_name
from lowtide.config.labels import LabelSettings
from lowtide.config.wordings import UNKNOWN_ANSWER, Wordings, is_worded
from lowtide.events.inputs import MAX_ANSWER

from ..base import RefusedRow
from ..batches import Fields, Items, Parsed
from ..tables import Column, spread_time
from ..tabular.cells import NO_VALUE, BadCell, Notation, degrees, number, plain, quoted
from ..tabular.times import label_time

_MOST_ITEMS = 200
_ITEM_WORD = re.compile(r"(question|item|(?<!ph)q)0?$")
_MISSING_ID = re.compile(r"-99+")  # Qualtrics writes it for any question that was skipped.
_BUILT_IN = {plain_name(name): name for name in INSTRUMENTS}
_FAMILIES = {
    "phq": {2: "PHQ-2", 4: "PHQ-4", 8: "PHQ-8", 9: "PHQ-9", 10: "PHQ-9"},
    "gad": {7: "GAD-7", 8: "GAD-7"},
    "bdi": {21: "BDI-II"},
}
_ENDS_WITH_DIFFICULTY = ("phq9", "gad7")  # Their forms end with a question that is not scored.
SUMMARIES = ("total", "totals", "grandtotal", "sum", "mean", "average", "median")
SUMS_UP = "The row sums up the others, so it is nobody's answer."


class Questionnaire(NamedTuple):
    """The columns of one questionnaire. Each fills the field of its own plain name."""

    prefix: str
    """What its columns begin with, such as phq9. It is empty for q1 or item1."""
    instrument: str | None
    """The instrument, if the columns alone tell which."""
    items: dict[int, str]
    total: str | None
    date: str | None
    """The column of dates that is named after it, such as phq9date."""

    @property
    def columns(self) -> list[Column]:
        items = [Column(name, (name,), optional=True) for name in self.items.values()]
        total = [Column(self.total, (self.total,), number, optional=True)] if self.total else []
        date = [Column(self.date, (self.date,), label_time, optional=True)] if self.date else []
        return items + total + date


def find_questionnaires(
    header: Sequence[str], own: Mapping[str, Instrument] | None = None
) -> list[Questionnaire]:
    """Return each run of numbered columns, and each instrument's total or stray items.

    A run may be named after a built-in instrument, or after one of the study's `own`. An item 0
    is left in only if the run is not the whole of its instrument. `header` has plain names.
    """
    known = INSTRUMENTS | dict(own or {})
    instruments = {plain_name(name): name for name in known}
    free, runs = set(header), {}
    for first in sorted((name for name in header if name.endswith("1")), key=len):
        stem = first[:-1]
        if first not in free or f"{stem}2" not in free or not stem.strip("0"):
            continue
        items = {
            at: name
            for at in range(_MOST_ITEMS + 1)
            for name in (f"{stem}{at}", f"{stem.removesuffix('0')}{at:02}")
            if name in free
        }
        free -= {*items.values()}
        has_word = _ITEM_WORD.search(stem)
        runs[_ITEM_WORD.sub("", stem) if has_word else stem.removesuffix("0")] = items

    def total_of(*prefixes: str) -> str | None:
        endings = ("total", "score", "totalscore", "sum", "")
        names = (prefix + ending for prefix in prefixes if prefix for ending in endings)
        return next((name for name in names if name in free), None)

    def date_of(*prefixes: str) -> str | None:
        stem = "|".join(filter(None, prefixes))
        dated = re.compile(
            rf"(?:baseline)?(?:{stem})(?:date|datetime|timestamp)|date(?:of)?(?:{stem})"
        )
        return next(filter(dated.fullmatch, header), None) if stem else None

    found = []
    for prefix, items in runs.items():
        family = _FAMILIES.get(prefix, {})
        name = instruments.get(plain_name(prefix)) or family.get(max(items) + (0 in items))
        name = name or family.get(max(items))
        if name and sorted(items) == [*range(known[name].items)]:
            items = {at + 1: column for at, column in items.items()}
        elif prefix and not name:
            items.pop(0, None)  # Q10 is not item 0 of Q1_1 and Q1_2.
        stems = prefix, plain(name or "")
        found.append(Questionnaire(prefix, name, items, total_of(*stems), date_of(*stems)))
    numbered = [name for name in sorted(free) if name[-1:].isdigit()]
    for prefix, name in (instruments | {"bdi": "BDI-II"}).items():
        if any(each.instrument == name for each in found):
            continue
        stray = rf"{prefix}(?:question|item|q)?(\d\d?)"
        matches = {n: re.fullmatch(stray, plain_name(n)) for n in numbered if n[0] == prefix[:1]}
        items = {int(m[1]): n for n, m in matches.items() if m and int(m[1]) <= known[name].items}
        total = total_of(prefix) if items or prefix in _BUILT_IN else None
        if items or total:
            found.append(Questionnaire(prefix, name, items, total, date_of(prefix)))
    return found


def read_answer(cell: str, wordings: Wordings, shift: int = 0) -> int | str | None:
    """Read an answer, or return the cell. One bad cell must not hide an urgent answer beside it.

    A code, but not an answer in words, is lowered by `shift`. A negative one, such as -99, stands
    for no answer.
    """
    if (answer := wordings.value(cell)) is not None:  # First, since a study may list "None".
        return answer
    if not cell or cell.lower() in NO_VALUE or wordings.is_skip(cell):
        return None
    with suppress(BadCell):
        code = degrees(wordings.code(cell), Notation(UTC))
        if code % 1 == 0 and code < 0:
            return None
        if code % 1 == 0 and 0 <= code - shift <= MAX_ANSWER:
            return int(code - shift)
    return cell


def shift_of(settings: LabelSettings, instrument: str, first: int | None = None) -> int:
    """Return by how much codes exceed an instrument's answers, if they begin at `first`.

    By default they begin where the study says that those in its files do.
    """
    if first is None and (first := look_up(settings.first_codes, instrument)) is None:
        return 0
    known = settings.instrument(instrument)
    return first - (known.least_answer if known else 0)


def unread_answers(cells: Mapping[str, str], wordings: Wordings) -> str:
    """Say which columns could not be read and what would mend them, with no full stop."""
    columns = {cell: column for column, cell in reversed([*cells.items()])}
    distinct = dict.fromkeys(cells.values())
    said = " and ".join(f"`{columns[cell]}` is {quoted(cell)}" for cell in distinct)
    if words := [*filter(is_worded, distinct)]:
        return f"{said}, which is not a known answer. {wordings.advice(words)}"
    return f"{said}, which is not an answer's code"


def scored_items(instrument: str, items: dict[int, str]) -> dict[int, str]:
    """Return an instrument's columns, less any closing question on difficulty."""
    known = look_up(INSTRUMENTS, instrument)
    if not known or plain_name(instrument) not in _ENDS_WITH_DIFFICULTY:
        return items
    return {at: name for at, name in items.items() if not at == known.items + 1 == max(items)}


def labels_of_row(
    found: Sequence[Questionnaire],
    settings: LabelSettings,
    wordings_of: Callable[[str], Wordings],
    titles: Mapping[str, str],
    row: Parsed,
) -> Items:
    """Turn a row into a label for its `instrument`, or else one for each that it answers.

    `titles` has each column's name as the file writes it.
    """

    def label(name: str | None, columns: Questionnaire | None) -> Parsed | RefusedRow:
        return _label(row, name, columns, settings, wordings_of(name or ""), titles)

    if not row.fields["time"] and plain(row.fields["participant"]) in SUMMARIES:
        yield row.refused(SUMS_UP)
        return
    if _MISSING_ID.fullmatch(row.fields["participant"]):
        row.fields["participant"] = None
        yield row.refused("`participant` is a code for a missing answer.")
        return
    for each in found:
        instrument = each.instrument or row.fields.get("instrument") or ""
        wordings, shift = wordings_of(instrument), shift_of(settings, instrument)
        for column in each.items.values():
            row.fields[column] = read_answer(row.fields.get(column) or "", wordings, shift)
        if each.total and (row.fields.get(each.total) or 0) < 0:
            row.fields[each.total] = None
    given = {name for name, value in row.fields.items() if value is not None}
    answered = [each for each in found if given & {*each.items.values(), each.total}]
    if name := row.fields.get("instrument"):
        own = [each for each in answered if plain_name(name).startswith(plain_name(each.prefix))]
        yield label(name, max(own, key=lambda each: len(each.prefix), default=None))
    elif named := [each for each in answered if each.instrument]:
        if len(named) > 1:  # These cells cannot be meant for every questionnaire in the row.
            row.fields.update(task=None, score=None, positive=None)
        for each in named:
            yield label(each.instrument, each)
    else:
        yield label(None, None)


def _label(
    row: Parsed,
    name: str | None,
    columns: Questionnaire | None,
    settings: LabelSettings,
    wordings: Wordings,
    titles: Mapping[str, str],
) -> Parsed | RefusedRow:
    known = settings.instrument(name)
    fields: Fields = {
        key: row.fields.get(key) for key in ("participant", "time", "positive", "score")
    }
    fields |= {"instrument": name, "task": row.fields.get("task") or (known and known.task)}
    if columns and row.fields.get(columns.total or "") is not None:
        fields["score"] = row.fields[columns.total or ""]
    if columns and row.fields.get(columns.date or ""):
        fields["time"] = row.fields[columns.date or ""]
    every = columns.items if columns else {}
    numbered = scored_items(name or "", every)
    cells = [row.fields.get(numbered.get(at, "")) for at in range(1, max(numbered, default=0) + 1)]
    if any(cell is not None for cell in cells):
        while known and len(cells) > known.items and cells[-1] is None:
            cells.pop()
        cells += [None] * (known.items - len(cells) if known else 0)
        fields["items"] = [None if isinstance(cell, str) else cell for cell in cells]
        shift = shift_of(settings, name or "")
        scored = [answer + shift for answer in fields["items"] if answer is not None]
        codes = [row.fields[c] + shift for c in every.values() if isinstance(row.fields[c], int)]
        # A sum of shifted codes is no score, nor is one that counts the question on difficulty.
        score, total = fields["score"], sum(scored)
        if (score or 0) < 0 or (score in (total, sum(codes)) and (shift or score != total)):
            fields["score"] = None
    if unread := {titles[numbered[at]]: c for at, c in enumerate(cells, 1) if isinstance(c, str)}:
        refused = row.refused(f"{unread_answers(unread, wordings)}.", UNKNOWN_ANSWER)
    elif not fields["task"]:
        refused = row.refused("`task` is empty, and the row answers no built-in questionnaire.")
    else:
        return Parsed(row.line, fields, row.original)
    return refused.with_legible(**spread_time(fields))
