"""Nearby devices, a stand-in for nearby people."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..declaration import Digest, Feature, Fields, Sensor
from ..grouped import Grouped
from ..settings import FeatureSettings


class Bluetooth(Sensor):
    name = "bluetooth"
    device = "phone"
    dtype = np.dtype([("time", "<i8"), ("device", "<i8")])
    key = ("device",)

    @staticmethod
    def columns(field: Fields, digest: Digest) -> dict[str, Any]:
        return {"device": digest(field("device"))}

    @staticmethod
    def features(settings: FeatureSettings) -> Sequence[Feature[Bluetooth]]:
        return FEATURES

    @cached_property
    def scans_per_device(self) -> Grouped:
        return self.calendar.file(self.time).tally(self.rows["device"])


FEATURES: Sequence[Feature[Bluetooth]] = (
    Feature(
        "bluetooth_scan_count",
        "count",
        "Sightings of any device.",
        lambda bluetooth: bluetooth.scans_per_device.sum,
        "phone_bluetooth_doryab_countscansall",
        additive=True,
    ),
    Feature(
        "bluetooth_device_count",
        "count",
        "Distinct devices.",
        lambda bluetooth: bluetooth.scans_per_device.count,
        "phone_bluetooth_doryab_uniquedevicesall",
    ),
)
