"""Evaluations and studies as text tables and plots."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lowtide.wording import printable

if TYPE_CHECKING:
    from lowtide.relevance.evaluation import Evaluation
    from lowtide.relevance.studies import Point

_METRICS = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
}


def evaluation_table(results: Mapping[str, Evaluation]) -> str:
    rows = [["Model", "Scored", *_METRICS.values()]]
    for name, result in results.items():
        figures = [_figure(getattr(result, key), result.intervals.get(key)) for key in _METRICS]
        rows.append([name, str(result.people - result.unscored), *figures])
    return _table(rows)


def verdict(result: Evaluation) -> str:
    """Say whether a model passes one test against shuffled labels, at the 5% level."""
    from lowtide.relevance.evaluation import SIGNIFICANCE

    if result.balanced_accuracy is None:
        return f"could not be evaluated. {result.reason}"
    if result.p_value is None:
        return "was not tested against chance, since --permutations is 0."
    test = f"p = {result.p_value:.3f} from {result.permutations} shuffles of the labels"
    if result.is_significant():
        return f"passes this one test ({test})."
    if result.p_value == 1 / (result.permutations + 1) > SIGNIFICANCE:
        test += ", which are too few to tell"
    return f"does not pass this test ({test})."


def study_table(setting: str, points: Sequence[Point]) -> str:
    rows = [["Model", setting, "Scored", "Balanced accuracy", "F1", ""]]
    for p in points:
        figures = _figure(p.balanced_accuracy, p.interval), _figure(p.f1, None)
        rows.append([p.series, printable(str(p.setting)), str(p.scored), *figures, p.reason or ""])
    return _table(rows)


def save_plot(path: Path, setting: str, points: Sequence[Point]) -> None:
    """Draw each series' balanced accuracy and range, joined by a line if settings are numbers."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    settings = list(dict.fromkeys(point.setting for point in points))
    names = list(dict.fromkeys(point.series for point in points))
    for index, name in enumerate(names):
        aside = 0.08 * (index - (len(names) - 1) / 2)  # So that ranges do not hide each other.
        drawn = [
            (settings.index(p.setting) + aside, p.balanced_accuracy, *p.interval)
            for p in points
            if p.series == name and p.interval
        ]
        if drawn:
            x, y, low, high = zip(*drawn, strict=True)
            axes.plot(
                x, y, "o-" if isinstance(settings[0], int) else "o", c=f"C{index}", label=name
            )
            axes.vlines(x, low, high, colors=f"C{index}", alpha=0.5)
    axes.axhline(0.5, color="grey", linestyle=":", label="chance")
    axes.set_xticks(range(len(settings)), [printable(str(s)) for s in settings], parse_math=False)
    axes.set(xlabel=setting, ylabel="Balanced accuracy, with 95% range", ylim=(0, 1.02))
    axes.set_xlim(-0.5, len(settings) - 0.5)
    figure.legend(loc="outside upper center", ncols=len(names) + 1, fontsize="small")
    figure.savefig(path, dpi=150)


def _figure(value: float | None, interval: tuple[float, float] | None) -> str:
    if value is None:
        return "-"
    return f"{value:.2f} ({interval[0]:.2f}-{interval[1]:.2f})" if interval else f"{value:.2f}"


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
