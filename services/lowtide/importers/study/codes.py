"""Judges from all of a file's answers whether their codes start one too high."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from lowtide.config.columns import advice
from lowtide.config.instruments import look_up
from lowtide.config.labels import LabelSettings

from ..tabular.cells import Ambiguous
from .item_columns import read_answer

# Someone who is unwell may never give the least answer, but so many people seldom all do.
_ENOUGH_ROWS, _ENOUGH_ANSWERS = 3, 27


def check_codes(
    name: str, settings: LabelSettings, answers: Iterable[tuple[Sequence[str], float | None]]
) -> None:
    """Raise `Ambiguous` if an instrument seems coded from 1, unless its first code is stated.

    `answers` has each row's item cells and its total. Answers in words prove nothing.
    """
    known, wordings = settings.instrument(name), settings.wordings(name)
    if known is None or known.least_answer or look_up(settings.first_codes, name) is not None:
        return
    seen, rows, is_suspect = Counter[int](), 0, False
    for cells, total in answers:
        read = [read_answer(c, wordings) if wordings.value(c) is None else None for c in cells]
        codes = [code for code in read if isinstance(code, int)]
        seen.update(codes)
        rows += bool(codes)
        if len(codes) == known.items:
            is_suspect |= total == sum(known.points([code - 1 for code in codes]))
        # A 1 there is an urgent alert under one coding, and none under the other.
        is_suspect |= dict(enumerate(read, 1)).get(known.risk_item or 0) == 1
    is_suspect |= rows >= _ENOUGH_ROWS and seen.total() >= _ENOUGH_ANSWERS
    if seen[known.greatest_answer + 1] > seen[0] or (is_suspect and not seen[0]):
        raise Ambiguous(
            f"its {name} answers seem to be coded from 1 and not from 0; if they are, "
            f"{advice('--first-code', 'labels.first_codes', name, 1)}. If not, do the same with 0"
        )
