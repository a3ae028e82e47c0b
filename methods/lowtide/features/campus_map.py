"""A study's map: GeoJSON polygons, each with a `category` property."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from .timeline import Floats, Mask

_MOST_CATEGORIES = 50


@dataclass(frozen=True)
class CampusMap:
    areas: dict[str, Any]
    """Each category's polygons, as one prepared geometry."""

    @property
    def categories(self) -> list[str]:
        return sorted(self.areas)

    def contains(self, latitude: Floats, longitude: Floats) -> dict[str, Mask]:
        from shapely import intersects_xy

        return {name: intersects_xy(area, longitude, latitude) for name, area in self.areas.items()}


@cache
def load_map(path: str) -> CampusMap:
    """Read a map once. Raises ValueError, naming the feature, for one that cannot be used."""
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
    areas = {category: shapely.union_all(some) for category, some in polygons.items()}
    shapely.prepare(list(areas.values()))
    return CampusMap(areas)


def _category(feature: Any, number: int) -> str:
    properties = feature.get("properties") if isinstance(feature, dict) else None
    named = {name.strip().casefold(): value for name, value in (properties or {}).items()}
    if not (
        category := "_".join(re.findall(r"[^\W_]+", str(named.get("category") or "").casefold()))
    ):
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
