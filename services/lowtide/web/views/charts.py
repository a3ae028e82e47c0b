"""Draws charts as `data:` URLs, so that a page or a report needs no other file.

No mark differs from another by hue alone. The page around a chart gives its values as text.
All text is 10 pt in a figure 4 inches wide, which a phone of 375 px shows at nearly 12 px.
"""

from __future__ import annotations

import threading
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from io import BytesIO
from itertools import cycle
from textwrap import fill, wrap
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator

from lowtide.change import glossary
from lowtide.change.findings import Finding
from lowtide.change.glossary import Unit
from lowtide.features.catalog import Table
from lowtide.features.declaration import Feature
from lowtide.features.epochs import BUILT_IN, Epochs, own_as_written
from lowtide.features.timeline import EPOCHS, WHOLE_DAY, date_of, day_of
from lowtide.relevance.trends import Trend
from lowtide.wording import task_name

from .study import ScoreHistory

_BLUE, _ORANGE, _INK, _RULE = "#1f5f9e", "#a04a00", "#1c2530", "#ccd3db"
_LINES = {"depression": (_BLUE, "-"), "anorexia": ("#4a5663", "-."), "self_harm": (_INK, ":")}
_OTHER_LINES = ((_BLUE, "--"), (_INK, "-"), (_BLUE, ":"), (_BLUE, "-."))
_BLUES = LinearSegmentedColormap.from_list("blues", ["#dcebf8", "#0b2f52"])  # White is no data.
_USUAL, _CHANGED = "#d5e5f4", "#fdebd3"
_NARROW, _WIDE, _DPI = 4.0, 7.4, 170
_LEFT, _LINE, _PANEL = 0.6, 0.2, 1.15  # In inches, as are the widths.
_TITLE_CHARACTERS = 46
_FROM_DAYS = ("behavior", "change")
_MOST_DOTS = 200
_drawing = threading.Lock()  # Matplotlib is not thread-safe.

Mark = tuple[str, datetime]
"""An alert's kind and time."""


class Chart(NamedTuple):
    """An image for a phone, and one for a wider screen if the chart gains from the room."""

    narrow: str
    wide: str | None = None


class _Panel(NamedTuple):
    title: str = ""
    keys: int = 0
    """How many entries its legend has."""
    height: float = _PANEL


@dataclass(frozen=True)
class Days:
    """One feature of one person. `values` is by date and epoch."""

    feature: Feature[Any]
    dates: list[date]
    values: Table
    epochs: Epochs

    @property
    def headings(self) -> list[str]:
        """The epochs' names, with the hours of the study's own."""
        own = (f"{name} ({span})" for name, span in own_as_written(self.epochs).items())
        return [capitalised(each.replace("_", " ")) for each in (*BUILT_IN, *own)]


@dataclass(frozen=True)
class Answer:
    """A label on the time axis. `row` is its instrument, or its task if it has no score."""

    row: str
    time: datetime
    score: float | None
    positive: bool | None


def score_history_chart(score_history: ScoreHistory, alerted: datetime) -> Chart:
    with _drawing:
        title = f"The {task_name(score_history.task)} statistic after each post"
        figure, (axes,) = _panels([_Panel(title, keys=2, height=1.8)])
        _draw_history(axes, score_history, None, _BLUE, "-")
        if score_history.threshold is not None:
            axes.axhline(
                score_history.threshold, color=_INK, linestyle="--", lw=1, label="threshold"
            )
        _draw_alerts(axes, [alerted], "this alert")
        _legend(axes)
        first, last = score_history.times[0], score_history.times[-1]
        return _finish(figure, _position(first) - 1, _position(last) + 1, right=0.1)


def finding_chart(finding: Finding) -> Chart:
    """Draw a person's days over the usual range, and mark those that the finding is about."""
    unit = glossary.unit(finding.column)
    start, end = day_of(finding.since), day_of(finding.until) + 1
    with _drawing:
        figure, (axes,) = _panels([_Panel(unit.name, keys=2)])
        whose = "their usual range" if finding.against == "own_past" else "those labelled negative"
        usual = finding.usual_low * unit.factor, finding.usual_high * unit.factor
        axes.axhspan(*usual, color=_USUAL, zorder=0.6, label=whose)
        axes.axhline(finding.usual * unit.factor, color=_BLUE, linestyle="--", lw=1)
        since = f"since {finding.since.day} {finding.since:%b}"
        axes.axvspan(start, end, fc=_CHANGED, ec=_ORANGE, lw=0.6, zorder=0.5, label=since)
        _draw_values(axes, finding.values, unit)
        axes.plot((start, end), [finding.value * unit.factor] * 2, color=_ORANGE, lw=2)
        _legend(axes)
        days = [start, end - 1, *map(day_of, finding.values)]
        return _finish(figure, min(days) - 0.5, max(days) + 1.5, right=0.1, wide=False)


def trend_chart(trend: Trend, first_date: date, last_date: date) -> Chart:
    """Draw a person's days, and their median in each half of the window."""
    unit = glossary.unit(trend.column)
    first, end = day_of(first_date), day_of(last_date) + 1
    middle = (first + end) // 2
    with _drawing:
        figure, (axes,) = _panels([_Panel(unit.name)])
        _draw_values(axes, trend.values, unit)
        halves = (trend.earlier_median, (first, middle)), (trend.later_median, (middle, end))
        for median, span in halves:
            if median is not None:
                axes.plot(span, [median * unit.factor] * 2, color=_INK, linestyle="--", lw=1)
        return _finish(figure, first, end, right=0.1, wide=False)


def timeline_chart(
    histories: Sequence[ScoreHistory],
    days: Days | None,
    marks: Sequence[Mark],
    first: date,
    last: date,
    answers: Sequence[Answer] = (),
) -> Chart:
    """Draw text risk, labels, a feature's whole days and its epochs, on one time axis."""
    on_posts = [time for kind, time in marks if kind not in (*_FROM_DAYS, "worsening")]
    on_answers = [time for kind, time in marks if kind == "worsening"]
    on_days = [time for kind, time in marks if kind in _FROM_DAYS]
    wanted = [_Panel("Text risk", len(histories) + bool(on_posts))] if histories else []
    if answers:
        rows = len({answer.row for answer in answers})
        wanted.append(_Panel("Labels, with their totals", bool(on_answers), 0.2 + 0.4 * rows))
    # Some features have values only for whole days, and some days only for a part.
    known = np.asarray(~np.isnan(days.values).all(axis=0) if days else [False] * len(EPOCHS))
    has_line, has_grid = known[WHOLE_DAY], np.delete(known, WHOLE_DAY).any()
    if days:
        unit = glossary.unit(days.feature.name)
        name = capitalised(glossary.label(days.feature.name) + (unit.name and f" ({unit.name})"))
        if has_line:
            wanted.append(_Panel(name, bool(on_days)))
        if has_grid:
            start = "By" if has_line else f"{name}, by"
            height = _PANEL * (len(days.epochs) - 1) / WHOLE_DAY
            wanted.append(_Panel(f"{start} part of the day (hatched: no data)", height=height))
    with _drawing:
        figure, panels = _panels(wanted)
        other_lines = cycle(_OTHER_LINES)
        if histories:
            for score_history in histories:
                _draw_history(
                    panels[0],
                    score_history,
                    task_name(score_history.task),
                    *(_LINES.get(score_history.task) or next(other_lines)),
                )
                if score_history.threshold is not None:
                    panels[0].axhline(score_history.threshold, color=_INK, linestyle="--", lw=0.4)
            _draw_alerts(panels[0], on_posts, "alert")
            _legend(panels[0])
        if answers:
            _draw_answers(labels := panels[bool(histories)], answers)
            if on_answers:
                _draw_alerts(labels, on_answers, "worsening")
                _legend(labels)
        if days and has_line:
            line = panels[-2 if has_grid else -1]
            middles = [day_of(day) + 0.5 for day in days.dates]
            line.plot(
                middles, days.values[:, WHOLE_DAY] * unit.factor, "o-", color=_BLUE, ms=3, lw=1
            )
            line.yaxis.set_major_formatter(_ticks_in(unit))
            if on_days:
                _draw_alerts(line, on_days, "alert")
                _legend(line)
        if days and has_grid:
            _draw_epochs(figure, panels[-1], days, unit)
        return _finish(figure, day_of(first), day_of(last) + 1.2, left=0.88, right=0.66)


def _draw_values(axes: Axes, values: dict[date, float | None], unit: Unit) -> None:
    heights = np.array(list(values.values()), dtype=float) * unit.factor
    axes.plot([day_of(day) + 0.5 for day in values], heights, "o", color=_BLUE, ms=3.5)
    axes.set_ymargin(0.12)
    axes.yaxis.set_major_formatter(_ticks_in(unit))


def _draw_history(
    axes: Axes, score_history: ScoreHistory, name: str | None, colour: str, style: str
) -> None:
    axes.plot(
        [_position(time) for time in score_history.times],
        score_history.statistics,
        drawstyle="steps-post",
        color=colour,
        linestyle=style,
        marker="." if len(score_history.times) <= _MOST_DOTS else "",
        ms=5,
        label=name,
    )


def _draw_answers(axes: Axes, answers: Sequence[Answer]) -> None:
    # Instruments have different ranges, so each has a row and its totals are written out.
    rows = sorted({answer.row for answer in answers})
    for answer in answers:
        at = (_position(answer.time), rows.index(answer.row))
        axes.plot(*at, "o", color=_BLUE, mfc=_BLUE if answer.positive else "white", clip_on=False)
        if answer.score is not None:
            total = f"{answer.score:g}"
            axes.annotate(total, at, (0, 5), textcoords="offset points", ha="center")
    axes.set_yticks(range(len(rows)), [fill(row, 10) for row in rows], parse_math=False)
    axes.set_ylim(-0.5, len(rows) - 0.2)


def _draw_alerts(axes: Axes, times: Sequence[datetime], key: str) -> None:
    for number, time in enumerate(times):
        name = None if number else key
        axes.axvline(
            _position(time),
            color=_ORANGE,
            lw=0.7,
            zorder=1.5,
            marker="v",
            markevery=[1],
            label=name,
        )


def _draw_epochs(figure: Figure, axes: Axes, days: Days, unit: Unit) -> None:
    axes.patch.set(hatch="////", edgecolor=_RULE)
    axes.grid(False)
    edges = np.arange(len(days.dates) + 1) + day_of(days.dates[0])
    values = np.ma.masked_invalid(np.delete(days.values, WHOLE_DAY, 1).T * unit.factor)
    mesh = axes.pcolormesh(edges, np.arange(len(values) + 1), values, cmap=_BLUES)
    names = (name.replace("_", " ") for name in days.epochs if name != EPOCHS[WHOLE_DAY])
    labels = [fill(name, 9, max_lines=2, placeholder="…") for name in names]
    axes.set_yticks(np.arange(len(values)) + 0.5, labels)
    axes.invert_yaxis()
    bar = axes.inset_axes((1.01, 0, 0.015, 1))
    figure.colorbar(mesh, bar, ticks=MaxNLocator(3), format=_ticks_in(unit))


def _panels(wanted: Sequence[_Panel]) -> tuple[Figure, list[Axes]]:
    """Return a figure and its stacked panels, each below its title and the room for its legend.

    The places are worked out here, because a layout engine would lay out every label twice.
    """
    titles = [wrap(each.title, _TITLE_CHARACTERS) for each in wanted]
    heads = [
        (len(title) + -(-each.keys // 2)) * _LINE + 0.2
        for each, title in zip(wanted, titles, strict=True)
    ]
    top = total = sum(heads) + sum(each.height for each in wanted) + 0.28
    figure = Figure(figsize=(_NARROW, total), dpi=_DPI)
    for each, title, head in zip(wanted, titles, heads, strict=True):
        # A campus map names some features, and a dollar sign in one is no formula.
        figure.text(0.005, (top - 0.12) / total, "\n".join(title), va="top", parse_math=False)
        top -= head + each.height
        axes = figure.add_axes((0, top / total, 1, each.height / total))
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(pad=2, length=3)
        axes.yaxis.set_major_locator(MaxNLocator(3))
        axes.yaxis.set_major_formatter(_tick)
        axes.grid(axis="y", color=_RULE, lw=0.5)
    return figure, list(figure.axes)


def _ticks_in(unit: Unit) -> FuncFormatter:
    if unit.is_clock:
        return FuncFormatter(lambda hours, _: unit.number(hours / unit.factor))
    return FuncFormatter(_tick)


def _tick(value: float, _: float) -> str:
    if abs(value) >= 100_000:
        return EngFormatter(sep="")(value)
    return f"{round(value, 6) + 0.0:,g}"


def _legend(axes: Axes) -> None:
    axes.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1.03),
        ncols=2,
        columnspacing=0.8,
        labelspacing=0.3,
        handlelength=1.4,
        handletextpad=0.4,
        frameon=False,
        borderpad=0,
        borderaxespad=0,
    )


def capitalised(text: str) -> str:
    """Raise the first letter, and leave the others, such as those of "REM", as they are."""
    return text[:1].upper() + text[1:]


def _position(time: datetime) -> float:
    """Days since 1970 on the person's wall clock."""
    return day_of(time.date()) + (time.hour * 3600 + time.minute * 60 + time.second) / 86_400


def _finish(
    figure: Figure, first: float, end: float, right: float, left: float = _LEFT, wide: bool = True
) -> Chart:
    """Give the panels one time axis, with margins of `left` and `right` inches, and save them."""
    first = min(first, end - 5)  # Room for ticks on whole days.
    spelling = "%-d %b" if end - first < 270 else "%b %Y"
    images = []
    for width in (_NARROW, _WIDE)[: 1 + wide]:
        figure.set_figwidth(width)
        inches = width - left - right
        locator = MaxNLocator(int(inches / 0.75), integer=True, steps=[1, 1.4, 2, 2.8, 7, 10])
        latest = end - (end - first) * max(0, 0.35 - right) / inches  # No date is cut off.
        ticks = [day for day in locator.tick_values(first, end) if first <= day <= latest]
        for axes in figure.axes:
            place = axes.get_position()
            axes.set_position((left / width, place.y0, inches / width, place.height))
            axes.set_xlim(first, end)
            dates = [f"{date_of(round(day)):{spelling}}" for day in ticks]
            axes.set_xticks(ticks, dates if axes is figure.axes[-1] else [])
        image = BytesIO()
        figure.savefig(image, format="png", metadata={"Software": None})
        images.append(f"data:image/png;base64,{b64encode(image.getvalue()).decode()}")
    return Chart(*images)
