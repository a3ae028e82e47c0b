"""eRisk's truth: on each line a subject, then a label or a questionnaire's 21 answers."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from lowtide.ss3.measures import ITEMS
from lowtide.ss3.questionnaire import LETTERED

from ..files import InputFile, UnreadableFile
from ..tabular.cells import plain, quoted

_Truth = TypeVar("_Truth")

_CELL = re.compile(r"""[^\s,;|"\ufeff\x1a]+""")
_HEADERS = {"subject", "subjectid", "id", "user", "userid", "participant", "participantid"}
_VERDICTS = {"0": False, "1": True, "false": False, "true": True, "no": False, "yes": True}
_ANSWER = re.compile(r"[0-3]")
_LETTERED_ANSWER = re.compile(r"0|[1-3][ab]")


def holds_answers(path: Path) -> bool:
    """Return whether one of the file's first lines is as long as a questionnaire."""
    lines = map(_CELL.findall, InputFile(path).head)
    return any(sum(cell[0].isdigit() for cell in cells) >= ITEMS for cells in lines)


def read_verdicts(path: Path) -> dict[str, bool]:
    """Return whether each subject is at risk. Raises `UnreadableFile`, naming the line."""
    return _by_subject(InputFile(path), _verdict)


def read_answers(path: Path) -> dict[str, list[str]]:
    """Return each subject's 21 answers. Raises `UnreadableFile`, naming the line."""
    return _by_subject(InputFile(path), _answers)


def _verdict(cells: list[str]) -> bool:
    if len(cells) != 1 or cells[0] not in _VERDICTS:
        found = quoted(" ".join(cells)) if cells else "nothing"
        raise ValueError(f"expected a one-word subject and then 1 or 0, but {found} follows it")
    return _VERDICTS[cells[0]]


def _answers(cells: list[str]) -> list[str]:
    if len(cells) != ITEMS:
        raise ValueError(f"expected a subject and then {ITEMS} answers, not {len(cells)}")
    for item, answer in enumerate(cells, 1):
        if not (_LETTERED_ANSWER if item in LETTERED else _ANSWER).fullmatch(answer):
            expected = "0, 1a, 1b, 2a, 2b, 3a or 3b" if item in LETTERED else "0, 1, 2 or 3"
            raise ValueError(f"item {item} is {quoted(answer)}; expected {expected}")
    return cells


def _by_subject(file: InputFile, read: Callable[[list[str]], _Truth]) -> dict[str, _Truth]:
    truth: dict[str, _Truth] = {}
    for number, subject, cells in _rows(file):
        try:
            value = read([cell.lower().removesuffix(".0") for cell in cells])
        except ValueError as error:
            raise UnreadableFile(file.name, f"line {number}: {error}.") from None
        if truth.setdefault(subject, value) != value:
            cause = f"line {number} contradicts an earlier line about {quoted(subject)}."
            raise UnreadableFile(file.name, cause)
    if not truth:
        raise UnreadableFile(file.name, "it names no subject.")
    return truth


def _rows(file: InputFile) -> Iterator[tuple[int, str, list[str]]]:
    """Yield each line's number, subject and other cells, less headers and titles above one."""
    if "\0" in "".join(file.head):
        raise UnreadableFile(file.name, "it is not UTF-8 text; save it in UTF-8.")
    start = [_CELL.findall(line) for line in file.head]
    header = next((number for number, cells in enumerate(start) if _is_header(cells)), 0)
    for number, line in enumerate(file.lines(), 1):
        cells = _CELL.findall(line)
        is_title = number <= header and not (cells and cells[-1].lower() in {*_VERDICTS, "2", "3"})
        if cells and not is_title and not _is_header(cells):
            yield number, cells[0], cells[1:]


def _is_header(cells: list[str]) -> bool:
    return bool(cells) and plain(cells[0]) in _HEADERS and cells[-1] not in ("0", "1", "2", "3")
