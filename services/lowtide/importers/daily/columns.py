"""Finds the features among a table's columns, and the signs that it holds something else."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC

from lowtide.config.instruments import INSTRUMENTS
from lowtide.config.labels import LabelSettings

from ..study.item_columns import find_questionnaires
from ..tabular.amounts import DURATION, is_missing, parts_of
from ..tabular.cells import Ambiguous, BadCell, Notation, number, plain
from ..tabular.unread import is_worded_answer

_CELLS_KEPT = 200
_FEWEST_ITEMS, _HIGHEST_ANSWER = 4, 10
_ANY_MARK = Notation(UTC, decimal_comma=False)
_TIME_OF_DAY = re.compile(
    r"(?:^|_)(?:bed_?time|wake|wakeup|start|end|onset|offset|midpoint)(?:_|$)"
)
_COORDINATE = re.compile(
    r"(?:double_|gps_|location_|home_)?(?:lat|latitude|lon|lng|long|longitude)"
)
_OF_LABELS = re.compile(r"task|positive|instrument|questionnaire|item|question|answer|label|dep")
_TOTAL = re.compile(r"score|total|total_score|sum")
_OF_THE_BODY = re.compile(r"heart_?rate|hrv|temperature|respirat|spo2|pulse|calories")
_A_COUNT = re.compile(r"count|(?:^|_)n(?:um)?_|number|_(?:minutes|hours)$")
_INSTRUMENT = re.compile(
    r"(?:^|_)(?:phq|gad|bdi|ces_?d|dass|hads|epds|madrs|ham_?d|qids|pss|psqi|stai|panas|c_?ssrs)"
    r"(?![a-z])|suicid|self_?harm"
)


def feature_name(title: str) -> str:
    """Return a title as a feature's name, or nothing if it has no Latin letters.

    >>> feature_name("Total Sleep Duration"), feature_name("TotalSteps"), feature_name("7d Avg")
    ('total_sleep_duration', 'total_steps', 'x_7d_avg')
    """
    letters = unicodedata.normalize("NFKD", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", title))
    bare = "".join(each for each in letters if not unicodedata.combining(each))
    name = "_".join(re.findall(r"[a-z0-9]+", bare.lower()))
    return f"x_{name}" if name[:1].isdigit() else name


@dataclass
class Candidate:
    """A column that may be a feature, and some of its distinct cells."""

    place: int
    title: str
    name: str
    is_named: bool
    """Whether the user gave it its name, and so vouches for it."""
    cells: set[str] = field(default_factory=set)

    def see(self, cell: str) -> None:
        if len(self.cells) < _CELLS_KEPT and not is_missing(cell):
            self.cells.add(cell)

    @property
    def unit(self) -> str | None:
        """What its cells are in, if at least half of them are numbers or durations."""
        units = Counter(
            unit
            for figures, unit in map(parts_of, sorted(self.cells))
            if unit == DURATION or _number(figures) is not None
        )
        if not units or 2 * units.total() < len(self.cells):
            return None
        unit = max(units, key=lambda each: (units[each], bool(each)))
        is_clock = unit == DURATION and all(":" in cell for cell in self.cells)
        return None if is_clock and _TIME_OF_DAY.search(self.name) else unit

    @property
    def is_rating(self) -> bool:
        """Whether it has only the small whole numbers that answers are."""
        values = [each for each in map(_number, self.cells) if each is not None and each >= 0]
        return bool(values) and all(v.is_integer() and v <= _HIGHEST_ANSWER for v in values)


def something_else(columns: Sequence[Candidate], labels: LabelSettings) -> str | None:
    """Say what shows that a table is a questionnaire's or a sensor's, whatever its header lacks.

    Taken for features, an answer on self-harm would raise no alert, and a place would be exported.
    """
    doubtful = {plain(each.name): each for each in columns if not each.is_named}
    known = {*map(plain, (*INSTRUMENTS, *labels.instruments))}
    is_wearable = any(_OF_THE_BODY.search(each.name) for each in columns)
    for each in doubtful.values():
        if _COORDINATE.fullmatch(each.name):
            return f"`{each.title}` holds coordinates"
        if (
            _OF_LABELS.fullmatch(each.name)
            or each.name in labels.all_tasks
            or (_TOTAL.fullmatch(each.name) and not is_wearable)
            or "?" in each.title
            or (each.unit is None and 2 * sum(map(is_worded_answer, each.cells)) > len(each.cells))
            or _names_instrument([each.name, *map(feature_name, each.cells)], known)
        ):
            return f"`{each.title}` seems to belong to a questionnaire"
    by_name = {plain(each.name): each for each in columns}
    for run in find_questionnaires([*by_name], labels.instruments):
        items = [by_name[name] for name in run.items.values()]
        are_answers = all(each.is_rating or each.unit is None for each in items)
        if not run.prefix or (are_answers and len(items) >= _FEWEST_ITEMS):
            return f"`{items[0].title}` and the rest seem to be a questionnaire's items"
    ratings = [e for e in doubtful.values() if e.is_rating and not _A_COUNT.search(e.name)]
    measures = sum(each.unit is not None for each in columns)
    if len(ratings) >= _FEWEST_ITEMS and 2 * len(ratings) > measures and not is_wearable:
        return f"`{ratings[0].title}` and the rest seem to be a questionnaire's items"
    return None


def _names_instrument(names: Iterable[str], known: set[str]) -> bool:
    return any(
        _INSTRUMENT.search(name) or plain(name).removesuffix("score").removesuffix("total") in known
        for name in names
    )


def _number(cell: str) -> float | None:
    with suppress(BadCell, Ambiguous):
        return number(cell, _ANY_MARK)
    return None
