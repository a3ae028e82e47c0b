"""The table of ground truth: one row per participant, task and date."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from lowtide.config.columns import naming_advice
from lowtide.config.instruments import INSTRUMENTS
from lowtide.config.labels import LabelSettings
from lowtide.events.inputs import TASK_PATTERN, Label
from lowtide.store.participants import StoredLabel

from ..base import ImportOptions, Source
from ..files import InputFile, naming
from ..tables import Column, Layout, Table, TableFile
from ..tabular.cells import NO_VALUE, Ambiguous, BadCell, Notation, number, plain, quoted, yes_or_no
from ..tabular.delimited import CutOff, Header, Row, find_column, possible_headers, titles
from ..tabular.people import PEOPLE, is_personal, may_name_people
from ..tabular.times import label_time
from .codes import check_codes
from .globem import is_globem
from .item_checks import check_items
from .item_columns import (
    Questionnaire,
    find_questionnaires,
    labels_of_row,
    read_answer,
    scored_items,
)
from .layouts import DATES, has_row_per_item, layout_of
from .questions import check_no_ninth

_BUILT_IN_TASKS = {plain(task): task for task in LabelSettings().all_tasks}
_PERSON = Column("participant", PEOPLE)
_LIKE_A_DATE = re.compile(r"date(?!ofbirth)|^dt|timestamp|(?<!birth)day$")
_FEWEST_ITEMS = 4  # A sensor's axes are numbered too.
_FIRST_ITEM = re.compile(r"([^\W\d].*?)0?1")


def _task(cell: str, notation: Notation) -> str:
    """Spell a task as the study file must. Whether the study has it is the agent's to say."""
    name = _BUILT_IN_TASKS.get(plain(cell)) or re.sub(r"[\s-]+", "_", cell.lower())
    if cell.lower() in NO_VALUE or "?" in cell or not re.fullmatch(TASK_PATTERN, name):
        raise BadCell(f"is {quoted(cell)}; expected a task such as depression")
    return name


def _hint(file: InputFile, header: Header) -> str | None:
    """Say how to name the items, if the file has some that belong to no instrument."""
    if has_row_per_item(header):
        return (
            "it seems to have a row per item, but nothing says of which questionnaire. For "
            f"items of PHQ-9 that are named Q1 to Q9, {naming_advice('Q#', 'phq9_#')}."
        )
    for each in find_questionnaires(header.names):
        if each.instrument or len(each.items) < _FEWEST_ITEMS:
            continue
        title = titles(file.head, header)[header.names.index(each.items[1])]
        if first := _FIRST_ITEM.fullmatch(title):
            fitting = (name for name, it in INSTRUMENTS.items() if it.items == len(each.items))
            name = next(fitting, "PHQ-9")
            return (
                f"nothing says which questionnaire `{first[0]}` and the rest are items of. If "
                f"it is {name}, in its published order, "
                f"{naming_advice(f'{first[1]}#', f'{plain(name)}_#')}."
            )
    return None


def seems_answers(file: InputFile, options: ImportOptions) -> bool:
    """Return whether a table has people, and items that only lack their instrument's name."""
    for header in possible_headers(file.head, options.columns):
        has_id = "id" in header.names and not has_row_per_item(header)
        has_person = has_id or any(may_name_people(n, in_answers=False) for n in header.names)
        if has_person and _hint(file, header):
            return True
    return False


def _labels(*required: str) -> Table:
    columns = (
        Column("task", ("task",), _task),
        Column("time", DATES, label_time, optional=True, default=0),
        Column("positive", ("positive",), yes_or_no, optional=True),
        Column("instrument", ("instrument",), optional=True),
        Column("score", ("score", "total", "total_score"), number, optional=True),
    )
    return Table(
        "labels", "label", _PERSON, columns, rows_are_samples=False, required=required, hint=_hint
    )


# Either form is enough to recognise the table, and its rows may mix the two.
_SCORES = _labels("instrument", "score")
TABLES = _labels("positive"), _SCORES


def recognise(file: InputFile, options: ImportOptions) -> Source | None:
    """Return the file as labels if it has item columns, or columns named after instruments.

    Raises `UnreadableFile` if it has an instrument's items, but no date or person for them.
    """
    doubts: dict[int, Ambiguous] = {}
    settings = options.study.labels if options.study else LabelSettings()
    with naming(file):
        for header in possible_headers(file.head, options.columns):
            try:
                layout = layout_of(file, header, options.columns)
                found = find_questionnaires(layout.names, settings.instruments)
                found = [e for e in found if e.instrument or "instrument" in layout.names]
                # An instrument tells its task, so a dated table of totals needs no such column.
                is_dated = find_column(layout.names, DATES) is not None
                if not (found or (is_dated and _SCORES.missing(layout.names) == ["task"])):
                    continue
                table = _table(file, header, layout, found, settings, options)
            except Ambiguous as doubt:  # The line may yet be read under another separator.
                doubts.setdefault(len(header.names), doubt)
                continue
            if table:
                check_items(file, header, layout, found, options.columns)
                check_no_ninth(file, header, layout, settings)
                layout = layout._replace(reshape=partial(_answered, layout, found, settings))
                return TableFile(file, header, table, options, layout).source()
        if doubts:
            raise doubts[max(doubts)]
    return None


def _answered(
    layout: Layout, found: Sequence[Questionnaire], settings: LabelSettings, given: Iterator[Row]
) -> Iterator[Row]:
    """Leave out the rows that say nothing, such as a survey that was opened and left."""
    said = {plain(n): "" for c in _SCORES.columns if c.field != "time" for n in c.names}
    said |= {n: e.instrument or "" for e in found for n in (*e.items.values(), e.total) if n}
    of = cache(settings.wordings)
    places = [(at, of(said[name])) for at, name in enumerate(layout.names) if name in said]
    for line, cells, original in layout.reshape(given):
        answers = (read_answer("".join(cells[at : at + 1]).strip(), words) for at, words in places)
        is_broken = isinstance(original, CutOff) or "".join(cells[len(layout.names) :]).strip()
        if is_broken or any(each is not None for each in answers):
            yield line, cells, original


def _table(
    file: InputFile,
    header: Header,
    layout: Layout,
    found: Sequence[Questionnaire],
    settings: LabelSettings,
    options: ImportOptions,
) -> Table | None:
    names, written = layout.names, dict(zip(layout.names, layout.titles, strict=False))
    likely = [name for name in names if may_name_people(name, in_answers=True)]
    # Beside --participant or another such column, a bare `id` may well be the row's.
    is_only = not options.participant and likely in (["id"], ["subject"])
    people = (*PEOPLE, *likely) if is_only else PEOPLE
    has_person = options.participant or find_column(names, people) is not None
    # With no `task`, a date under another name would pass unnoticed as no date.
    is_dated = "task" in names or find_column(names, DATES) is not None
    has_dates = is_dated or all(each.date for each in found)
    # Any line is tried as the header, and a post or a codebook may name a single item.
    is_header = header.line == 1 and bool(likely or is_dated)
    named = [each.items for each in found if each.items and each.instrument]
    if not any(is_header or {1, 2} <= {*items} for items in named):
        if not (has_person and has_dates) or is_globem(file):
            return None  # It may be a roster with a total in it.
    elif not has_person:
        best = min(likely, key=lambda name: (is_personal(name), name == "id"), default="id")
        title = None if best == "id" else written[best]
        fix = f"if it is one person's, give --participant. {_if_column(title, 'participant')}"
        raise Ambiguous(f"it names no participant; {fix}")
    elif not has_dates:
        fix = _if_column(next(map(written.get, filter(_LIKE_A_DATE.search, names)), None), "date")
        raise Ambiguous(f"its answers have no date, since its header lacks `date`. {fix}")
    task, *rest = _SCORES.columns
    own = {column.field: column for each in found for column in each.columns}
    return replace(
        _SCORES,
        participant=replace(_PERSON, names=people),
        columns=(replace(task, optional=True), *rest, *own.values()),
        convert=partial(labels_of_row, found, settings, cache(settings.wordings), written),
        check=partial(_check_codes, found, settings),
    )


def _if_column(title: str | None, name: str) -> str:
    column = f"`{title}`" if title else "a column TITLE"
    return f"If {column} holds the {name}, {naming_advice(title or 'TITLE', name)}"


def _check_codes(found: Sequence[Questionnaire], settings: LabelSettings, table: TableFile) -> None:
    answers = defaultdict(list)
    for row in table.parsed():
        for each in found:
            if name := each.instrument or row.fields.get("instrument"):
                items = scored_items(name, each.items).values()
                total = row.fields.get(each.total or "score")
                answers[name].append(([row.fields[item] or "" for item in items], total))
    for name, given in answers.items():
        check_codes(name, settings, given)


def of_task(
    found: Iterable[Label], task: str, settings: LabelSettings
) -> list[tuple[str, StoredLabel]]:
    """Return a task's labels and whose they are. Raises ValueError if any has an unknown task."""
    answers = []
    for label in found:
        if label.task == task:
            answers.append((label.participant, StoredLabel.of(label, label.score)))
        elif unknown := settings.unknown_task(label.task):
            raise ValueError(f"The label of {label.participant!r} cannot be used. {unknown}")
    return answers
