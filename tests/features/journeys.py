"""A simulated person on known paths, and the errors of the phone that they carry."""

import numpy as np
from scipy.signal import lfilter

from lowtide.features import FeatureSettings
from lowtide.features.sensors.location.sensor import Location
from lowtide.features.sensors.location.track import EARTH_RADIUS_M, UNITS_PER_DEGREE, Track

START = 1_772_409_600_000  # 2026-03-02, midnight UTC
LATITUDE, LONGITUDE = 50, 8

# Corners in metres, as east + north * 1j.
PATHS = {
    "straight": np.array([0, 2500]),
    "turns": np.cumsum([0, 400, 300j, 500, -350j, 300, 450j, -400]),
    "loop": 300 * (np.exp(np.linspace(0, 2j * np.pi, 200)) - 1),
    "out and back": np.array([0, 1200j, 0]),
}


def length(corners):
    return np.abs(np.diff(corners)).sum()


def travel(rng, corners, every, metres_a_second=1.4, rest=1800):
    """Return the seconds and true positions of a rest, a journey and another rest."""
    reached = rest + np.append(0, np.cumsum(np.abs(np.diff(corners)))) / metres_a_second
    seconds = np.arange(rng.uniform(0, every), reached[-1] + rest, every)
    return seconds + rng.integers(6, 12) * 3600 + rng.uniform(0, 3600), np.interp(
        seconds, reached, corners
    )


def white(rng, count, accuracy):
    """Errors of which 68% lie within `accuracy`, which is how Android defines it."""
    return (rng.normal(size=count) + 1j * rng.normal(size=count)) * accuracy / 1.51


def gps(rng, seconds, true):
    return true + white(rng, len(true), 8), np.full(len(true), 8.0)


def drifting(rng, seconds, true, accuracy=10.0, memory=120):
    kept = np.exp(-(seconds[1] - seconds[0]) / memory)
    drift = lfilter([np.sqrt(1 - kept**2)], [1, -kept], white(rng, len(true), accuracy))
    return true + drift + white(rng, len(true), 1.5), np.full(len(true), accuracy)


def mixed(rng, seconds, true):
    accuracy = np.where(rng.random(len(true)) < 0.3, rng.uniform(30, 95, len(true)), 10)
    return true + white(rng, len(true), accuracy), accuracy


def unstated(rng, seconds, true):
    return true + white(rng, len(true), 12), np.zeros(len(true))


def masts(rng, seconds, true):
    """A fifth of the fixes give the position of one of two masts, and claim 20 m."""
    position, accuracy = gps(rng, seconds, true)
    from_mast = rng.random(len(true)) < 0.2
    mast = rng.choice([-250 + 150j, 300 - 500j], len(true))
    return np.where(from_mast, mast, position), np.where(from_mast, 20, accuracy)


NOISES = (gps, drifting, mixed, unstated)


def degrees(position):
    north = np.degrees(position.imag / EARTH_RADIUS_M)
    east = np.degrees(position.real / EARTH_RADIUS_M) / np.cos(np.radians(LATITUDE))
    return LATITUDE + north, LONGITUDE + east


def track_of(seconds, position, accuracy):
    rows = np.zeros(len(seconds), dtype=Location.dtype)
    rows["time"], rows["sharpness"] = START + np.rint(seconds * 1000), -accuracy
    rows["latitude"], rows["longitude"] = np.rint(np.array(degrees(position)) * UNITS_PER_DEGREE)
    return Track(rows[np.argsort(rows["time"])], FeatureSettings())


def distance(seconds, position, accuracy):
    track = track_of(seconds, position, accuracy)
    return track.metres[track.moving].sum()
