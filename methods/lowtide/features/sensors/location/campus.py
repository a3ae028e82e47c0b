"""Time in each kind of area of a study's map: GeoJSON polygons, each with a `category`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from ...declaration import Feature, category_name
from ...grouped import ratio
from ...local_days import Pieces
from ...timeline import Floats, rolled
from .track import Track

_MOST_CATEGORIES = 50


@cache
def load_map(path: str) -> dict[str, Any]:
    """Return each category's polygons as one prepared geometry, in order of category.

    Raises ValueError, naming the GeoJSON feature, for a map that cannot be used.
    """
    import shapely

    polygons: dict[str, list[Any]] = {}
    try:
        collection = json.loads(Path(path).read_text(encoding="utf-8-sig"))
        if not isinstance(collection, dict) or not collection.get("features"):
            raise ValueError("it is not a GeoJSON FeatureCollection with features")
        for number, feature in enumerate(collection["features"], 1):
            polygons.setdefault(_category(feature, number), []).append(_polygon(feature, number))
        if len(polygons) > _MOST_CATEGORIES:
            raise ValueError(
                f"it has {len(polygons)} categories, and {_MOST_CATEGORIES} is the most"
            )
    except ValueError as error:
        raise ValueError(f"The map {path} cannot be used: {error}.") from None
    areas = {category: shapely.union_all(polygons[category]) for category in sorted(polygons)}
    shapely.prepare(list(areas.values()))
    return areas


def _category(feature: Any, number: int) -> str:
    properties = feature.get("properties") if isinstance(feature, dict) else None
    named = {name.strip().casefold(): value for name, value in (properties or {}).items()}
    if not (category := category_name(str(named.get("category") or ""))):
        raise ValueError(f"feature {number} has no `category` property")
    return category


def _polygon(feature: Any, number: int) -> Any:
    import shapely

    shape = shapely.from_geojson(json.dumps(feature.get("geometry")), on_invalid="ignore")
    if shape is None or shape.geom_type not in ("Polygon", "MultiPolygon") or shape.is_empty:
        raise ValueError(f"feature {number} is not a closed polygon")
    west, south, east, north = shape.bounds
    if max(-west, east) > 180 or max(-south, north) > 90:
        raise ValueError(f"feature {number} is not in degrees of longitude, then latitude")
    return shapely.make_valid(shape)


class Campus:
    """Which of a track's fixes lie in each category of a map."""

    def __init__(self, path: str, track: Track, fixes: Pieces) -> None:
        from shapely import intersects_xy

        self._track, self.fixes = track, fixes
        east, north = track.longitude.round(7), track.latitude.round(7)
        self._inside = {
            category: intersects_xy(area, east, north) for category, area in load_map(path).items()
        }

    def minutes(self, category: str) -> Floats:
        return self.fixes.minutes_of(self._inside[category])

    def visits(self, category: str) -> Pieces:
        """Return the runs of fixes inside. A gap in the fixes does not end one."""
        track, inside = self._track, self._inside[category]
        goes_on = inside & rolled(inside & (track.stationary | track.moving), 1)
        ends = inside & ~rolled(goes_on, -1)
        return self.fixes.calendar.file(track.time[inside & ~goes_on], track.end[ends])


def category_features(category: str) -> Iterator[Feature[Campus]]:
    """Declare the features of one category of areas."""
    words, meaning = category.replace("_", " "), "The study's map says where these are."
    yield Feature(
        f"campus_{category}_minutes",
        f"time in {words} areas",
        meaning,
        f"Time in the map's {category} areas.",
        lambda campus: campus.minutes(category),
    )
    yield Feature(
        f"campus_{category}_share",
        f"share of time in {words} areas",
        meaning,
        "That time over stationary and moving time.",
        lambda campus: ratio(campus.minutes(category), campus.fixes.minutes.sum),
    )
    yield Feature(
        f"campus_{category}_visit_count",
        f"visits to {words} areas",
        meaning,
        f"Unbroken runs of fixes in {category} areas.",
        lambda campus: campus.visits(category).count,
    )
