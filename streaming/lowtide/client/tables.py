"""A study's features as pandas tables, in Lowtide's layout or in RAPIDS'."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from lowtide.config import Connections, load_study
from lowtide.features.catalog import Catalog
from lowtide.features.offline import feature_frame

from .results import Results

if TYPE_CHECKING:
    import pandas as pd

Layout = Literal["long", "rapids"]

_SEGMENTS = {
    "night": ("night", "00:00:00", "05:59:59"),
    "morning": ("morning", "06:00:00", "11:59:59"),
    "afternoon": ("afternoon", "12:00:00", "17:59:59"),
    "evening": ("evening", "18:00:00", "23:59:59"),
    "day": ("daily", "00:00:00", "23:59:59"),
}


def read_features(
    participants: str | Iterable[str] | None = None,
    *,
    layout: Layout = "long",
    study: str | Path | None = None,
    redis: str | None = None,
    prefix: str | None = None,
) -> pd.DataFrame:
    """Return the current features of some participants, or all, as `lowtide export` lays them out.

    `study` is the study's file and `redis` its server's URL. What is not given is found as the
    commands find it. Raises `ValueError` for a participant whom the study does not know.
    """
    import pandas as pd

    if layout not in get_args(Layout):
        raise ValueError(f"There is no layout {layout!r}; choose long or rapids.")
    given: dict[str, Any] = {"study": study, "redis": redis, "prefix": prefix}
    connections = Connections(**{name: value for name, value in given.items() if value})
    catalog = Catalog(load_study(connections.study).features)
    chosen = [participants] if isinstance(participants, str) else participants
    results = Results(connections.open_store(), chosen)
    return pd.concat(feature_tables(results, catalog, layout), ignore_index=True)


def feature_tables(results: Results, catalog: Catalog, layout: Layout) -> Iterator[pd.DataFrame]:
    """Yield a table with the columns and no rows, then one table per person."""
    empty = feature_frame([], np.empty(0, np.int64), catalog.empty_table(0), catalog.names)
    for frames in ([empty], results.features(catalog)):
        for frame in frames:
            yield _as_rapids(frame, catalog) if layout == "rapids" else frame


def _as_rapids(frame: pd.DataFrame, catalog: Catalog) -> pd.DataFrame:
    """Lay rows out as RAPIDS' `all_sensor_features.csv`. What it has no name for keeps ours."""
    import pandas as pd

    rows = []
    for date, epoch in zip(frame["date"].dt.date, frame["epoch"], strict=True):
        label, opens, closes = _SEGMENTS[epoch]
        start, end = f"{date} {opens}", f"{date} {closes}"
        rows.append((f"{label}#{start},{end}", label, start, end))
    endings = ("", "_label", "_start_datetime", "_end_datetime")
    segments = pd.DataFrame(rows, columns=[f"local_segment{end}" for end in endings], dtype="str")
    names = {feature.name: feature.rapids or feature.name for feature in catalog.features}
    values = frame[list(names)].rename(columns=names)
    return pd.concat([segments, values, frame["participant"].rename("pid")], axis=1)
