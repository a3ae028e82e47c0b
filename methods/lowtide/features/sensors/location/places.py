"""A person's places and home, from where they have stayed still, and the time spent in them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...cross_day import CrossDayModel, ranks, tally, totals
from ...declaration import Feature, length_features
from ...grouped import Grouped, ratio, sort_order
from ...local_days import Pieces
from ...settings import FeatureSettings
from ...timeline import (
    EPOCHS,
    MINUTE,
    STRIDE_DAYS,
    WHOLE_DAY,
    Floats,
    Ints,
    Mask,
    Rows,
    among,
    run_starts,
)
from .track import UNITS_PER_DEGREE, Track, cartesian, radians

NO_PLACE = -1
TOP_PLACES = 3

RAPIDS = "phone_locations_doryab_"

_AMOUNTS = ("stay", "night_stay")
_NIGHT = EPOCHS.index("night")
_SQUARE = UNITS_PER_DEGREE // 10_000  # 11 m
_COLUMNS = 1 << 23
_NOWHERE = 0  # No square has this key: its column lies beyond the date line.


def squares(latitude: Floats, longitude: Floats) -> Ints:
    """Return the key of the 11 m square that holds each position, given in degrees."""
    north, east = np.rint(latitude * UNITS_PER_DEGREE), np.rint(longitude * UNITS_PER_DEGREE)
    row = np.rint(north / _SQUARE).astype(np.int64)
    column = np.rint(east * _narrowing(row) / _SQUARE).astype(np.int64)
    keys: Ints = row * _COLUMNS + column + _COLUMNS // 2
    return keys


def _centres(keys: Ints) -> Floats:
    row, column = np.divmod(keys, _COLUMNS)
    east = (column - _COLUMNS // 2) * _SQUARE / _narrowing(row)
    return cartesian(radians(row * _SQUARE), radians(east))


def _narrowing(row: Ints) -> Floats:
    """Return how long a degree of longitude is beside one of latitude."""
    return np.maximum(np.cos(radians(row * _SQUARE)), 1e-9)


class Places(CrossDayModel):
    """DBSCAN over the squares in which a person has stayed, weighted by the time stayed.

    A summary's `place` is the same for a day's squares in one place and means nothing across days,
    so that a place which grows elsewhere does not disturb the day.
    """

    name = "places"
    dtype = np.dtype(
        [
            ("day", "<i8"),
            ("key", "<i8"),
            ("stay", "<i8"),
            ("night_stay", "<i8"),
            ("place", "<i4"),
            ("rank", "u1"),  # 1 to 3 for the places stayed in most, else 0
            ("is_home", "?"),
            ("has_home", "?"),
        ]
    )
    outputs = ("place", "rank", "is_home", "has_home")

    @staticmethod
    def summarise(sensor: Any) -> Rows:
        summaries: Rows = sensor.tallied[0]
        return summaries

    @staticmethod
    def tally(track: Track, fixes: Pieces) -> tuple[Rows, Ints]:
        """Return the summaries of fixes, and the one that each piece belongs to."""
        stationary, square = track.stationary, squares(track.latitude, track.longitude)
        # Moving fixes get a summary of no weight, so that a day on the road still gets `has_home`.
        epoch = fixes.cell % len(EPOCHS)
        stay = (fixes.end - fixes.start) * stationary[fixes.source]
        key = np.where(stationary, square, _NOWHERE)[fixes.source]
        amounts = {"stay": stay * (epoch == WHOLE_DAY), "night_stay": stay * (epoch == _NIGHT)}
        return tally(Places.dtype, fixes.day, key, **amounts)

    @staticmethod
    def fit(summaries: Rows, settings: FeatureSettings) -> None:
        summed, square = totals(summaries, _AMOUNTS)
        person = summed["day"] // STRIDE_DAYS
        place = np.full(len(summed), NO_PLACE)
        stayed = np.flatnonzero(summed["stay"])
        place[stayed] = _cluster(summed.take(stayed), settings)

        # One more entry, which NO_PLACE indexes, holds the outputs for squares in no place.
        count, placed = place.max(initial=NO_PLACE) + 1, place != NO_PLACE
        owner = np.full(count + 1, -1)
        owner[place[placed]] = person[placed]
        stay, night_stay = (
            np.bincount(place[placed], summed[name][placed], count + 1) for name in _AMOUNTS
        )
        rank = np.where(stay > 0, ranks(owner, stay) + 1, 0)
        in_night_place = ((ranks(owner, night_stay) == 0) & (night_stay > 0))[place]
        is_home = _near_home(summed, in_night_place, settings.home_radius_m) & (summed["stay"] > 0)

        summary_place = place[square]
        summaries["place"] = np.where(
            summary_place == NO_PLACE, NO_PLACE, _within_day(summaries["day"], summary_place)
        )
        summaries["rank"] = np.where(rank <= TOP_PLACES, rank, 0)[summary_place]
        summaries["is_home"] = is_home[square]
        summaries["has_home"] = among(person, person[is_home])[square]


def _near_home(summed: Rows, in_night_place: Mask, radius_m: float) -> Mask:
    """Mark the squares near home: the square with the most night time in the top night place.

    The place itself will not do for a home: on a campus, stays chain into one across buildings.
    """
    person = summed["day"] // STRIDE_DAYS
    is_centre = in_night_place & (ranks(person, in_night_place * summed["night_stay"]) == 0)
    centres = _centres(summed["key"])
    homes = np.full((person.max() + 1, 3), np.inf)
    homes[person[is_centre]] = centres[is_centre]
    return np.asarray(np.linalg.norm(centres - homes[person], axis=1) <= radius_m)


def _within_day(day: Ints, place: Ints) -> Ints:
    """Name each place by the position, among its day's summaries, of its first square."""
    pair = day * (place.max(initial=0) + 2) + place + 1
    _, first, same = np.unique(pair, return_index=True, return_inverse=True)
    return np.asarray(first[same] - np.searchsorted(day, day))


def _cluster(stays: Rows, settings: FeatureSettings) -> Ints:
    """Return each square's place. Numbers rise with each place's first core square."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    # A fourth dimension sets people apart, so that one tree serves them all.
    apart = stays["day"] // STRIDE_DAYS * 10 * settings.place_radius_m
    points = np.column_stack([_centres(stays["key"]), apart])
    one, other = KDTree(points).query_pairs(settings.place_radius_m, output_type="ndarray").T
    size, stay = len(stays), stays["stay"]
    nearby = stay + np.bincount(one, stay[other], size) + np.bincount(other, stay[one], size)
    is_core = nearby >= settings.shortest_stay_minutes * MINUTE

    linked = is_core[one] & is_core[other]
    links = coo_array((np.ones(linked.sum(), np.int8), (one[linked], other[linked])), (size, size))
    place = np.where(is_core, connected_components(links, directed=False)[1], NO_PLACE)

    edge = is_core[one] != is_core[other]
    core = np.where(is_core[one[edge]], one[edge], other[edge])
    border = one[edge] + other[edge] - core
    nearest = ranks(border, -((points[core] - points[border]) ** 2).sum(axis=1), -core) == 0
    place[border[nearest]] = place[core[nearest]]
    return place


class Stays:
    """The stationary fixes, each piece with what is known of its place."""

    def __init__(self, track: Track, fixes: Pieces, summaries: Rows, of_piece: Ints) -> None:
        """`of_piece` is the position, in the days' `Places` summaries, of each of `fixes`."""
        self.fixes, self._position = fixes, track.position
        self._pieces = pieces = fixes.where(track.stationary)
        self._minutes = pieces.minutes.values
        self.summaries = summaries.take(of_piece[track.stationary[fixes.source]])
        self.is_placed: Mask = self.summaries["place"] != NO_PLACE
        self.stationary_minutes = pieces.minutes.sum
        with_home = among(fixes.calendar.days, summaries["day"][summaries["has_home"]])
        self._has_home = np.repeat(with_home, len(EPOCHS))

    def minutes(self, chosen: Mask) -> Floats:
        return self._pieces.minutes.where(chosen).sum

    def share(self, minutes: Floats) -> Floats:
        return ratio(minutes, self.stationary_minutes)

    @cached_property
    def top_minutes(self) -> dict[int, Floats]:
        """Minutes at the place of each rank."""
        return {n + 1: self.minutes(self.summaries["rank"] == n + 1) for n in range(TOP_PLACES)}

    @cached_property
    def home_minutes(self) -> Floats:
        return np.where(self._has_home, self.minutes(self.summaries["is_home"]), np.nan)

    @cached_property
    def per_place(self) -> Grouped:
        """Minutes at each place."""
        return self._sum_per_place(self._minutes)

    @property
    def transitions(self) -> Floats:
        order = np.argsort(self._pieces.cell, kind="stable")
        cell = self._pieces.cell[order]
        changes = run_starts(cell, self.summaries["place"][order]) & ~run_starts(cell)
        return Grouped(cell, changes, self._pieces.calendar.cells).sum

    @property
    def gyration(self) -> Floats:
        places, squared = self.per_place, np.zeros(len(self.per_place.cell))
        for axis in self._position.T:
            weighted = self._minutes * axis[self._pieces.source]
            centres = self._sum_per_place(weighted).values / places.values
            middle = ratio(
                Grouped(places.cell, centres * places.values, places.cells).sum, places.sum
            )
            squared += (centres - middle[places.cell]) ** 2
        spread = Grouped(places.cell, squared * places.values, places.cells).sum
        radius: Floats = np.sqrt(ratio(spread, places.sum))
        return radius.round(3)  # One place must give exactly 0.

    def _sum_per_place(self, values: Floats) -> Grouped:
        order, first = self._by_place
        cell, cells = self._pieces.cell[order[first]], self._pieces.calendar.cells
        return Grouped(cell, np.add.reduceat(values[order], first), cells)

    @cached_property
    def _by_place(self) -> tuple[Ints, Ints]:
        """The placed pieces in order of cell and place, and where each such pair starts."""
        cell, place = self._pieces.cell, self.summaries["place"]
        placed = self.is_placed.nonzero()[0]
        order = placed[sort_order(cell[placed], place[placed])]
        return order, run_starts(cell[order], place[order]).nonzero()[0]


def _top_place_features(rank: int) -> Sequence[Feature[Stays]]:
    place = f"the place that ranks {rank} by all of the person's stationary time"
    visited = f"{('', 'second ', 'third ')[rank - 1]}most visited"
    meaning = "Places are ranked by all their time there."
    return (
        Feature(
            f"location_top{rank}_minutes",
            f"time at their {visited} place",
            meaning,
            f"Time at {place}.",
            lambda stays: stays.top_minutes[rank],
            f"{RAPIDS}timeattop{rank}location",
        ),
        Feature(
            f"location_top{rank}_share",
            f"share of time at their {visited} place",
            meaning,
            "That time over stationary time.",
            lambda stays: stays.share(stays.top_minutes[rank]),
        ),
    )


PLACE_FEATURES: Sequence[Feature[Stays]] = (
    Feature(
        "location_place_count",
        "places visited",
        "Different places in which they stayed a while.",
        "Distinct places stayed in.",
        lambda stays: stays.per_place.count,
        f"{RAPIDS}numberofsignificantplaces",
    ),
    Feature(
        "location_transition_count",
        "trips between places",
        "How often they went from one place to another.",
        "Changes of place from one stationary fix to the next.",
        lambda stays: stays.transitions,
        f"{RAPIDS}numberlocationtransitions",
    ),
    Feature(
        "location_home_minutes",
        "time at home",
        "Home is where they spend most of their nights.",
        "Stationary time within 100 m of home; empty while no home is known.",
        lambda stays: stays.home_minutes,
        f"{RAPIDS}timeathome",
    ),
    Feature(
        "location_home_share",
        "share of time at home",
        "Home is where they spend most of their nights.",
        "That time over stationary and moving time.",
        lambda stays: ratio(stays.home_minutes, stays.fixes.minutes.sum),
    ),
    *(feature for rank in range(TOP_PLACES) for feature in _top_place_features(rank + 1)),
    Feature(
        "location_unplaced_share",
        "share of time in passing stops",
        "Stops at none of their known places.",
        "Stationary time in no place, over stationary time.",
        lambda stays: stays.share(stays.minutes(~stays.is_placed)),
        f"{RAPIDS}outlierstimepercent",
    ),
    *length_features(
        "location_stay_{}_minutes",
        "stay, a stay being all the time at one place",
        lambda stays: stays.per_place,
        label="time at one place",
        meaning="All the time at a place counts as one stay.",
        std_label="variation in time at each place",
        std_meaning="High if one place takes most of it.",
        rapids=RAPIDS + "{}lengthstayatclusters",
    ),
    Feature(
        "location_entropy_nats",
        "variety of places",
        "It is 0 if all their time is spent in one place.",
        "Entropy of the shares of time at each place.",
        lambda stays: stays.per_place.entropy,
        f"{RAPIDS}locationentropy",
    ),
    Feature(
        "location_entropy_per_place_nats",
        "evenness of time across places",
        "Low if one place takes most.",
        "That entropy over the number of places.",
        lambda stays: ratio(stays.per_place.entropy, stays.per_place.count),
        f"{RAPIDS}normalizedlocationentropy",
    ),
    Feature(
        "location_gyration_m",
        "range of travel",
        "How far their places lie from the middle of them all.",
        "Radius of gyration: the root mean square distance of the places from their centre, both "
        "weighted by time.",
        lambda stays: stays.gyration,
        f"{RAPIDS}radiusgyration",
    ),
)
