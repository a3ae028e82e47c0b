"""Gives each moment one level of sleep, where logs are revised or overlap."""

from __future__ import annotations

import numpy as np

from ...declaration import PRECEDENCE
from ...grouped import run_lengths
from ...timeline import STRIDE, Ints, Mask, Rows, only, run_starts

LEVELS = ("asleep", "restless", "awake", "unknown", "light", "deep", "rem")
STAGES = ("light", "deep", "rem")
ASLEEP = ("asleep", *STAGES)

_STRENGTH = np.array([(n != "unknown") + (n in ASLEEP) + (n in STAGES) for n in LEVELS])
"""Where logs disagree, a stage holds over plain sleep, that over waking, and that over unknown."""


def superseded(rows: Rows) -> Mask:
    """Mark every row of a log but those of the message with its latest revision."""
    if not rows["log"].any():
        return np.zeros(len(rows), dtype=bool)
    columns = rows["time"] // STRIDE, rows["log"], *(rows[name] for name in PRECEDENCE)
    # Neighbouring rows of one message are all kept or all dropped, so judge the first.
    first = run_starts(*columns).nonzero()[0]
    slot, log, revised_at, arrival = (column[first] for column in columns)
    order = np.lexsort((-arrival, -revised_at, log, slot))
    log_starts = run_starts(slot[order], log[order])
    message = np.cumsum(log_starts | run_starts(revised_at[order], arrival[order]))
    void = np.empty(len(first), dtype=bool)
    void[order] = message != np.maximum.accumulate(message * log_starts)
    return np.asarray(void & (log != 0)).repeat(run_lengths(first, len(rows)))


def one_level_at_a_time(rows: Rows) -> tuple[Ints, Ints, Ints]:
    """Return the start, end and level of sorted intervals that do not overlap.

    Within a log, a sample interrupts one that started earlier, which then resumes. Between logs,
    and samples of no log, the level of greater `_STRENGTH` holds, and then the later start.
    """
    rows = only(rows, rows["duration"] > 0)
    start, level = rows["time"].copy(), rows["level"].copy()
    end = start + rows["duration"]
    if (start[1:] >= end[:-1]).all():
        return start, end, level

    # Each log gets a stretch of its own on an axis of numbered moments.
    moments = np.union1d(start, end)
    _, log = np.unique(rows["log"], return_inverse=True)
    shift = np.where(rows["log"] == 0, len(rows) + np.arange(len(rows)), log) * len(moments)
    first, last, row = _uppermost(
        np.searchsorted(moments, start) + shift, np.searchsorted(moments, end) + shift
    )
    order = np.lexsort((level[row], -end[row], start[row], _STRENGTH[level[row]]))
    first, last, row = first[order], last[order], row[order]
    first, last, piece = _uppermost(first - shift[row], last - shift[row])
    return moments[first], moments[last], level[row[piece]]


def _uppermost(start: Ints, end: Ints) -> tuple[Ints, Ints, Ints]:
    """Lay each interval over those before it. Return the pieces that show, and whose they are.

    >>> [part.tolist() for part in _uppermost(np.array([0, 2]), np.array([9, 4]))]
    [[0, 2, 4], [2, 4, 9], [0, 1, 0]]
    """
    edges = np.union1d(start, end)
    first, after = np.searchsorted(edges, start), np.searchsorted(edges, end)
    # Two blocks of 2**power pieces cover an interval. Halving them, rather than visiting each
    # piece of each interval, keeps the work small however many overlap.
    powers = np.frexp(after - first)[1] - 1
    top = np.full(len(edges), -1)
    for power in range(powers.max(), -1, -1):
        size, these = 1 << power, np.flatnonzero(powers == power)
        top[size:] = np.maximum(top[size:], top[:-size])
        np.maximum.at(top, first[these], these)
        np.maximum.at(top, after[these] - size, these)
    shown = np.flatnonzero(top >= 0)
    return edges[shown], edges[shown + 1], top[shown]
