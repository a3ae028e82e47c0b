"""Assigns samples and episodes to the epochs of local days."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .grouped import Grouped
from .timeline import (
    DAY,
    EPOCHS,
    HOUR,
    MINUTE,
    STRIDE,
    STRIDE_DAYS,
    WHOLE_DAY,
    Floats,
    Ints,
    Mask,
    Zones,
    day_segments,
    days_between,
    is_sorted,
    joined_alike,
    members,
    spread,
)


class _Spans(NamedTuple):
    """Sorted stretches of time that do not overlap, each belonging to one cell."""

    start: Ints
    end: Ints
    cell: Ints

    def overlaps(self, start: Ints, end: Ints) -> tuple[Ints, Ints]:
        """Pair intervals with the spans that they touch. One of no length touches one span."""
        first = self.end.searchsorted(start, side="right")
        after = self.start.searchsorted(np.maximum(end, start + 1))
        return spread(first, after - first)


@dataclass
class Pieces:
    """Samples or episodes, each once in every epoch and every whole day that it touches."""

    calendar: Calendar
    source: Ints
    """Each piece's position among the samples or episodes that were filed."""
    cell: Ints
    start: Ints
    end: Ints

    def where(self, keep: Mask) -> Pieces:
        """Keep the pieces of some sources."""
        return self._only(keep[self.source].nonzero()[0])

    def minutes_of(self, chosen: Mask) -> Floats:
        """Sum the lengths of the pieces of some sources."""
        return self.minutes.where(chosen[self.source]).sum

    @cached_property
    def whole_days(self) -> Pieces:
        """Only the pieces that stand for a whole day."""
        return self._only(self.calendar.is_whole_day[self.cell].nonzero()[0])

    def _only(self, kept: Ints) -> Pieces:
        start = self.start[kept]
        end = start if self.end is self.start else self.end[kept]
        return Pieces(self.calendar, self.source[kept], self.cell[kept], start, end)

    @cached_property
    def day(self) -> Ints:
        """Each piece's local day, on the shared axis."""
        return self.calendar.days[self.cell // len(EPOCHS)]

    def of(self, values: NDArray[Any]) -> Grouped:
        """Group one value per source by cell."""
        return self.group(values[self.source])

    def group(self, values: NDArray[Any]) -> Grouped:
        """Group one value per piece by cell."""
        return Grouped(self.cell, values, self.calendar.cells)

    def tally(self, keys: NDArray[Any]) -> Grouped:
        """Count the pieces of each distinct key, given one key per source."""
        return self.of(keys).tally()

    @cached_property
    def count(self) -> Floats:
        return self.group(self.cell).count

    @cached_property
    def minutes(self) -> Grouped:
        """The length of each piece."""
        return self.group((self.end - self.start) / MINUTE)

    @cached_property
    def clock(self) -> Grouped:
        """When each piece starts, in minutes after midnight on the wall clock."""
        return self.group(_time_of_day(self.calendar.wall_time(self.start)) / MINUTE)


class Calendar:
    """Some local days of some people. Cell `5 * i + e` is epoch `e` of `days[i]`.

    `days` is sorted and on the shared axis; `zones[slot]` are the zones of the person in a slot.
    """

    def __init__(self, days: Ints, zones: Sequence[Zones]) -> None:
        self.days = days
        self.cells = len(days) * len(EPOCHS)
        self.is_whole_day: Mask = np.zeros(self.cells, dtype=bool)
        self.is_whole_day[WHOLE_DAY :: len(EPOCHS)] = True
        # A person's zones may change later, and the spans are worked out only when needed.
        self.zones = tuple(zones)

    @cached_property
    def _segments(self) -> tuple[_Spans, Ints]:
        """The stretches of one epoch and one UTC offset, and those offsets."""
        slots, local_days = np.divmod(self.days, STRIDE_DAYS)
        zones = map(self.zones.__getitem__, slots.tolist())
        parts = list(map(day_segments, zones, local_days.tolist()))
        row = np.arange(len(parts)).repeat(np.fromiter(map(len, parts), np.int64, len(parts)))
        start, end, epoch, offset = np.concatenate([np.empty((0, 4), np.int64), *parts]).T
        shift = slots[row] * STRIDE
        start, end, cell = start + shift, end + shift, row * len(EPOCHS) + epoch
        order = start.argsort(kind="stable")
        return _Spans(start[order], end[order], cell[order]), offset[order]

    @cached_property
    def _epochs(self) -> _Spans:
        return _Spans(*joined_alike(*self._segments[0]))

    @cached_property
    def _whole_days(self) -> _Spans:
        start, end, cell = self._segments[0]
        return _Spans(*joined_alike(start, end, _whole_day_of(cell)))

    @cached_property
    def _spans(self) -> tuple[Ints, ...]:
        """The starts, ends and cells of the epochs and then of the whole days."""
        return tuple(map(np.concatenate, zip(self._epochs, self._whole_days, strict=True)))

    @classmethod
    def touching(cls, start: Ints, end: Ints, zones: Sequence[Zones]) -> Calendar:
        """Return the local days that any of the intervals touches."""
        near = cls(days_between(start - DAY, end + DAY), zones)
        _, span = near._whole_days.overlaps(start, end)
        touched = np.zeros(len(near.days), dtype=bool)
        touched[near._whole_days.cell[span] // len(EPOCHS)] = True
        return cls(near.days[touched], zones)

    @classmethod
    def local_days(cls, times: Ints, zones: Sequence[Zones]) -> Ints:
        """Return the local day, on the shared axis, of each time."""
        near = cls(days_between(times - DAY, times + DAY), zones)
        return near.days[near.day_of(times)]

    @property
    def bounds(self) -> tuple[Ints, Ints]:
        """The sorted starts and ends of the stretches of time that make up these days."""
        return self._whole_days.start, self._whole_days.end

    def utc_days(self, before: int, after: int) -> Ints:
        """Return the UTC days that hold these local days, and some milliseconds around each."""
        return days_between(self._whole_days.start - before, self._whole_days.end - 1 + after)

    def around(self, times: Ints, before: int, after: int) -> Ints | None:
        """Return which sorted times lie on these days or some milliseconds around; None if all."""
        first = times.searchsorted(self._whole_days.start - before)
        stop = times.searchsorted(self._whole_days.end + after, side="right")
        first[1:] = np.maximum(first[1:], stop[:-1])
        counts = stop - first
        return None if counts.sum() == len(times) else members(first, counts)

    def day_of(self, times: Ints) -> Ints:
        """Return the position in `days` of times that lie on these days."""
        span = np.searchsorted(self._whole_days.start, times, side="right") - 1
        return self._whole_days.cell[span] // len(EPOCHS)

    def holds_any(self, times: Ints) -> Ints:
        """Return the positions in `days` of the days on which any of the sorted times lies."""
        return self._holding(self._whole_days, times)[WHOLE_DAY :: len(EPOCHS)].nonzero()[0]

    def wall_time(self, times: Ints) -> Ints:
        """Shift times that lie on these days by their UTC offset."""
        segments, offset = self._segments
        return np.asarray(times + offset[segments.start.searchsorted(times, side="right") - 1])

    def file(self, start: Ints, end: Ints | None = None) -> Pieces:
        """Clip intervals, or place instants, in the cells. What lies on other days is left out."""
        if end is None and is_sorted(start):
            source, cell, _ = self._look_up(start, start)
            times = start[source]
            return Pieces(self, source, cell, times, times)
        end = start if end is None else end
        if not np.count_nonzero(start[1:] < end[:-1]):
            source, cell, counts = self._look_up(start, np.maximum(end - 1, start))
            opens, closes, _ = self._spans
            start, end = start[source], end[source]
            np.maximum(start, opens.repeat(counts), out=start)
            np.minimum(end, closes.repeat(counts), out=end)
            return Pieces(self, source, cell, start, end)
        columns = []
        for spans in (self._epochs, self._whole_days):
            source, span = spans.overlaps(start, end)
            clipped_start = np.maximum(start[source], spans.start[span])
            clipped_end = np.minimum(end[source], spans.end[span])
            columns.append((source, spans.cell[span], clipped_start, clipped_end))
        return Pieces(self, *map(np.concatenate, zip(*columns, strict=True)))

    def group(self, values: NDArray[Any], start: Ints, length: int = 1) -> Grouped:
        """Group the values of sorted intervals of one length by the cells that hold them whole."""
        opens, closes, cell = self._spans
        first = start.searchsorted(opens)
        after = np.maximum(start.searchsorted(closes - length, side="right"), first)
        parts = map(values.__getitem__, map(slice, first.tolist(), after.tolist()))
        return Grouped(cell.repeat(after - first), np.concatenate([values[:0], *parts]), self.cells)

    def holds(self, times: Ints) -> Mask:
        """Mark the cells in which any of the sorted times lies."""
        return self._holding(self._spans, times)

    def _holding(self, spans: Sequence[Ints], times: Ints) -> Mask:
        opens, closes, cell = spans
        held = np.zeros(self.cells, dtype=bool)
        held[cell[times.searchsorted(closes) > times.searchsorted(opens)]] = True
        return held

    def _look_up(self, first_moment: Ints, last_moment: Ints) -> tuple[Ints, Ints, Ints]:
        """Return the pieces' sources and cells, and each span's number of pieces.

        The intervals must follow one another. Looking up each span among them is then far less
        work than looking up each of them among the spans.
        """
        opens, closes, cell = self._spans
        first = last_moment.searchsorted(opens)
        counts = first_moment.searchsorted(closes) - first
        return members(first, counts), cell.repeat(counts), counts

    @cached_property
    def minutes(self) -> Floats:
        """The true length of each cell."""
        start, end, cell = self._spans
        return Grouped(cell, (end - start) / MINUTE, self.cells).sum

    def coverage(self, start: Ints, end: Ints) -> Floats:
        """Return the share of each cell's hours that any interval touches; NaN where none does."""
        if not is_sorted(start):
            order = start.argsort(kind="stable")
            start, end = start[order], end[order]
        hours = self._hours
        reached = end if is_sorted(end) else np.maximum.accumulate(end)
        # An hour is touched by an interval that starts in it, or by an earlier one that lasts.
        earlier = start.searchsorted(hours.start)
        touched = start.searchsorted(hours.end) > earlier
        touched |= reached.searchsorted(hours.start, side="right") < earlier
        cell, minutes = hours.cell[touched], (hours.end - hours.start)[touched] / MINUTE
        covered = np.bincount(cell, minutes, self.cells)
        covered += np.bincount(_whole_day_of(cell), minutes, self.cells)
        return covered / np.where(covered > 0, self.minutes, np.nan)

    @cached_property
    def _hours(self) -> _Spans:
        epochs = self._epochs
        span, hour = spread(np.zeros_like(epochs.start), -((epochs.start - epochs.end) // HOUR))
        start = epochs.start[span] + hour * HOUR
        return _Spans(start, np.minimum(start + HOUR, epochs.end[span]), epochs.cell[span])


def _whole_day_of(cell: Ints) -> Ints:
    return cell // len(EPOCHS) * len(EPOCHS) + WHOLE_DAY


def _time_of_day(times: Ints) -> Ints:
    return times - times // DAY * DAY  # NumPy's `%` is several times slower.
