"""Writes a study's results as files."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from lowtide.client.results import Results
from lowtide.features.catalog import SIGNIFICANT_DIGITS, Catalog

from .terminal import printable

_TEXT_COLUMNS = (
    "participant",
    "task",
    "posts",
    "positive",
    "negative",
    "score",
    "statistic",
    "model",
)
_BEHAVIOR_COLUMNS = ("participant", "task", "model", "score", "positive", "reason", "as_of")


def inert(text: str) -> str:
    """Return text that a spreadsheet will not run as a formula, nor a terminal as a command."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def write_tables(results: Results, catalog: Catalog, folder: Path) -> None:
    """Write `features.csv`, `text_scores.csv` and `behavior_scores.csv`."""
    with (folder / "features.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerow(
            ("participant", "date", "epoch", *catalog.names)
        )
        for frame in results.features(catalog):
            frame["participant"] = frame["participant"].map(inert)
            frame.to_csv(
                file,
                header=False,
                index=False,
                float_format=f"%.{SIGNIFICANT_DIGITS}g",
                lineterminator="\n",
            )
    _write_scores(folder / "text_scores.csv", _TEXT_COLUMNS, results.text_scores())
    _write_scores(folder / "behavior_scores.csv", _BEHAVIOR_COLUMNS, results.behavior_scores())


def write_lines(path: Path, lines: Iterable[bytes]) -> int:
    """Return how many lines were written."""
    with path.open("wb") as file:
        return sum(bool(file.write(line + b"\n")) for line in lines)


def _write_scores(path: Path, columns: Sequence[str], scores: Iterable[object]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(columns)
        for score in scores:
            cells = (getattr(score, column) for column in columns)
            table.writerow(inert(cell) if isinstance(cell, str) else cell for cell in cells)
