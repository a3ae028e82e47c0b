"""Nearby devices, a stand-in for nearby people."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cross_day import CrossDayModel, tally, totals
from ..declaration import Column, Digest, Feature, Fields, Sensor, then
from ..grouped import Grouped, run_lengths, sort_order
from ..local_days import Pieces
from ..settings import FeatureSettings
from ..timeline import EPOCHS, Floats, Ints, Mask, Rows, run_starts

_AMOUNTS = ("days", "scans")
_MOST_ROUNDS = 100
_NOISE = 1e-9


class OwnDevices(CrossDayModel):
    """Tells a person's own devices from other people's, as RAPIDS does.

    A device's score is the sum of its z-scores for days seen and for scans per day. One-dimensional
    k-means splits the scores in three, and the top cluster is the person's own.
    """

    name = "own-devices"
    dtype = np.dtype(
        [("day", "<i8"), ("key", "<i8"), ("days", "<i4"), ("scans", "<i8"), ("is_own", "?")]
    )
    outputs = ("is_own",)

    @staticmethod
    def summarise(sensor: Any) -> Rows:
        summaries: Rows = sensor.tallied[0]
        summaries["days"] = 1
        return summaries

    @staticmethod
    def fit(summaries: Rows, settings: FeatureSettings) -> None:
        devices, device = totals(summaries, _AMOUNTS)
        # In this order no sum, and so no output, depends on the key that hashed the addresses.
        order = sort_order(devices["day"], devices["days"], devices["scans"])
        person, days, scans = (devices[name][order] for name in ("day", *_AMOUNTS))
        person = run_starts(person).cumsum() - 1
        score = _z_scores(person, days) + _z_scores(person, scans / days)
        devices["is_own"][order] = _in_top_cluster(person, score)
        summaries["is_own"] = devices["is_own"][device]


def _z_scores(person: Ints, values: Floats) -> Floats:
    count = np.bincount(person)
    centred = values - (np.bincount(person, values) / count)[person]
    deviation = np.sqrt(np.bincount(person, centred**2) / count)[person]
    return np.divide(centred, deviation, out=np.zeros(len(person)), where=deviation > _NOISE)


def _in_top_cluster(person: Ints, score: Floats) -> Mask:
    """Run Lloyd's algorithm for everyone at once, from the centres that RAPIDS starts with.

    `person` is sorted and leaves no number out.
    """
    first = run_starts(person).nonzero()[0]
    count = run_lengths(first, len(person))
    most, least = np.maximum.reduceat(score, first), np.minimum.reduceat(score, first)
    # RAPIDS cuts the top, middle and least score to whole numbers, so centres often coincide.
    centres = np.trunc([most, (least - most) / 2 + most, least])
    cluster = np.full(len(score), -1)

    def sums(cluster: Ints, values: Floats | None = None) -> NDArray[Any]:
        summed = np.bincount(cluster * len(first) + person, values, centres.size)
        return summed.reshape(centres.shape)

    for _ in range(_MOST_ROUNDS):
        distances = np.abs(score - centres.repeat(count, axis=1))
        distance = distances.min(axis=0)
        beyond = distances != distance
        nearest = beyond[0].astype(np.int64) + (beyond[0] & beyond[1])
        sizes = sums(nearest)
        if not sizes.all():
            # As in scikit-learn, an empty cluster takes the device farthest from its centre.
            greatest = np.maximum.reduceat(distance, first)
            greatest[sizes.all(axis=0) | (greatest <= _NOISE)] = np.nan
            farthest = (distance == greatest.repeat(count)).nonzero()[0]
            nearest[farthest] = sizes.argmin(axis=0)[person[farthest]]
            sizes = sums(nearest)
        if not np.count_nonzero(nearest != cluster):
            break
        cluster = nearest
        np.divide(sums(cluster, score), sizes, out=centres, where=sizes > 0)
    top = np.maximum.reduceat(np.where(score == most[person], cluster, -1), first)
    return np.asarray((cluster == top[person]) & (most > least + _NOISE)[person])


class Bluetooth(Sensor):
    name = "bluetooth"
    device = "phone"
    earlier_dtypes = (np.dtype([("time", "<i8"), ("device", "<i8")]),)
    # Minus the RSSI, so that a sighting that has one outranks a copy that has none.
    dtype = np.dtype([("time", "<i8"), ("device", "<i8"), ("weakness", "<f4")])
    readable = MappingProxyType(
        {
            "device": Column("device", "hash"),
            "weakness": Column("rssi", per_unit=-1, is_optional=True),
        }
    )
    defaults = MappingProxyType({"rssi": None})
    key = ("device",)
    precedence = ("weakness",)
    cross_day_models = (OwnDevices,)

    @staticmethod
    def columns(field: Fields, digest: Digest) -> dict[str, Any]:
        rssi = np.nan_to_num(np.array(field("rssi"), dtype=np.float64))
        return {"device": digest(field("device")), "weakness": -rssi.clip(-1000, 1000)}

    @staticmethod
    def features(settings: FeatureSettings) -> Sequence[Feature[Bluetooth]]:
        return [feature for whose in _WHOSE for feature in _features(whose)]

    @cached_property
    def scans(self) -> Pieces:
        return self.calendar.file(self.time)

    @cached_property
    def tallied(self) -> tuple[Rows, Ints]:
        """A summary of each device on each day, and the one that each sighting belongs to."""
        scans = self.scans.whole_days
        device = self.rows["device"][scans.source]
        summaries, row = tally(OwnDevices.dtype, scans.day, device, scans=np.ones_like(device))
        of_sighting = np.zeros(len(self.rows), dtype=np.int64)
        of_sighting[scans.source] = row
        return summaries, of_sighting

    @cached_property
    def scans_per_device(self) -> dict[str, Grouped]:
        summaries, cells = self.fresh_summaries(OwnDevices), self.calendar.cells
        # Each summary gets a count for each cell of its day.
        shift = np.arange(len(summaries)) - self.calendar.days.searchsorted(summaries["day"])
        shift *= len(EPOCHS)
        counts = np.bincount(shift[self.tallied[1][self.scans.source]] + self.scans.cell)
        seen = (counts > 0).nonzero()[0]
        row = seen // len(EPOCHS)
        every = Grouped(seen - shift[row], counts[seen].astype(np.float64), cells)
        is_own = summaries["is_own"][row]
        return {"all": every, "own": every.where(is_own), "others": every.where(~is_own)}


# The start of each group's names, and the group in definitions and in labels.
_WHOSE = {
    "all": ("bluetooth", "devices", "nearby devices"),
    "own": ("bluetooth_own", "devices of the person's own", "own devices"),
    "others": ("bluetooth_other", "devices of other people", "other people's devices"),
}
_NEARBY = {
    "all": "Different Bluetooth devices that the phone noticed.",
    "own": "Devices that are with them most days.",
    "others": "A rough sign of being in company.",
}


def _features(whose: str) -> Iterator[Feature[Bluetooth]]:
    stem, devices, plain = _WHOSE[whose]
    is_all, rapids = whose == "all", f"phone_bluetooth_doryab_{{}}{whose}"
    yield Feature(
        f"{stem}_scan_count",
        f"sightings of {plain}",
        f"How often the phone noticed {'a device' if is_all else 'one by Bluetooth'}.",
        f"Sightings of {devices}.",
        lambda bluetooth: bluetooth.scans_per_device[whose].sum,
        rapids.format("countscans"),
    )
    yield Feature(
        f"{stem}_device_count",
        "devices nearby" if is_all else f"{plain} nearby",
        _NEARBY[whose],
        f"Distinct {devices}.",
        lambda bluetooth: bluetooth.scans_per_device[whose].count,
        rapids.format("uniquedevices"),
    )
    yield Feature(
        f"{stem}_scans_mean",
        "sightings of the average nearby device"
        if is_all
        else f"average sightings of each of {plain}",
        "More means longer near each.",
        f"Mean sightings of each of the {devices}.",
        lambda bluetooth: bluetooth.scans_per_device[whose].mean,
        rapids.format("meanscans"),
        unit="count",
    )
    yield Feature(
        f"{stem}_scans_std",
        f"variation in sightings of {plain}",
        "High if a few stay and many pass.",
        f"Sample deviation of the sightings of each of the {devices}.",
        lambda bluetooth: bluetooth.scans_per_device[whose].std,
        rapids.format("stdscans"),
        unit="count",
    )
    for statistic, most in (("max", "most"), ("min", "least")):
        device = f"device {most} often nearby" if is_all else f"{most} seen of {plain}"
        yield Feature(
            f"{stem}_scans_{statistic}",
            f"sightings of the {device}",
            "More means longer near it.",
            f"Sightings of the {most} frequent of the {devices}.",
            then(lambda bluetooth: bluetooth.scans_per_device[whose], statistic),
            rapids.format(f"countscans{most}frequentdevicewithinsegments"),
            unit="count",
        )
