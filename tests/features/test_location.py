import json
import math

import numpy as np
import pytest
from sklearn.cluster import DBSCAN

from lowtide.client import Bluetooth, BluetoothSample, Location, LocationSample
from lowtide.features import FeatureSettings
from lowtide.features.sensors.location import places
from lowtide.features.sensors.location.track import EARTH_RADIUS_M
from tests.samples import DAY, HOUR, MINUTE, at, offline

METRE = 180 / math.pi / EARTH_RADIUS_M  # in degrees of latitude
START = at("2026-03-02T00:00")


def track(metres_north, every=10 * MINUTE, longitude=8.0, **settings):
    fixes = [
        LocationSample(START + step * every, 50 + metres * METRE, longitude)
        for step, metres in enumerate(metres_north)
    ]
    return offline([Location("p", fixes)], settings=FeatureSettings(**settings)).loc["p"]


def test_a_day_at_home_and_at_work():
    # The last fix at each place is the start of a journey, and the day's last lasts no time.
    day = track([0] * 49 + [3000] * 25 + [0] * 49).loc["2026-03-02", "day"]
    home, work = 960, 240
    expected = {
        "location_distance_m": pytest.approx(6000, rel=1e-5),
        "location_speed_mean_kmh": pytest.approx(18, rel=1e-5),
        "location_moving_minutes": 20,
        "location_stationary_share": pytest.approx(1200 / 1220),
        "location_place_count": 2,
        "location_transition_count": 2,
        "location_home_minutes": home,
        "location_top1_minutes": home,
        "location_top2_share": pytest.approx(0.2),
        "location_top3_minutes": 0,
        "location_stay_min_minutes": work,
        "location_entropy_nats": pytest.approx(-0.8 * math.log(0.8) - 0.2 * math.log(0.2)),
        "location_gyration_m": pytest.approx(3000 * math.sqrt(0.8 * 0.2), rel=1e-5),
        "location_variance_deg2": pytest.approx(
            (3000 * METRE) ** 2 * 25 * 97 / 122 / 121, rel=1e-4
        ),
    }
    assert day[list(expected)].to_dict() == expected


def test_the_points_of_a_journey_make_no_place():
    walk = list(range(0, 3000, 30))  # 1.8 km/h, with every fix within 100 m of six others
    day = track([0] * 10 + walk + [3000] * 10, every=MINUTE).loc["2026-03-02", "day"]
    assert (day.location_place_count, day.location_transition_count) == (2, 1)


@pytest.mark.parametrize(("apart", "count"), [(80, 1), (125, 2)])
def test_stays_within_100_m_are_one_place(apart, count):
    assert track([0] * 5 + [apart] * 5).location_place_count["2026-03-02", "day"] == count


def test_home_does_not_spread_along_a_chain_of_stays():
    day = track([0] * 36 + [80] * 6 + [160] * 6 + [240] * 7).loc["2026-03-02", "day"]
    assert (day.location_place_count, day.location_home_minutes) == (1, 420)


def test_a_fix_lasts_until_the_next_up_to_the_cap():
    assert track([0] * 4, every=20 * MINUTE).location_home_minutes["2026-03-02", "day"] == 60
    assert track([0] * 4, every=HOUR).location_home_minutes["2026-03-02", "day"] == 90


def test_one_fix_gives_no_movement_and_no_home():
    day = track([0]).loc["2026-03-02", "day"]
    assert (day.location_distance_m, day.location_place_count) == (0, 0)
    assert np.isnan([day.location_home_minutes, day.location_entropy_nats]).all()


def test_circadian_movement_is_the_variance_of_a_daily_swing():
    hours = np.arange(24 * 4)
    daily, faster = (track(500 * np.sin(2 * np.pi * hours / period), HOUR) for period in (24, 8))
    movement = daily.location_circadian_movement.dropna()
    assert movement.index.tolist() == [("2026-03-04", "day"), ("2026-03-05", "day")]
    assert movement.tolist() == pytest.approx([math.log10(1 + 500**2 / 2)] * 2, rel=1e-5)
    assert faster.location_circadian_movement.max() < 0.01


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("corner", "degrees"),
    [
        ((70, 70), (0.012, 0.012)),
        ((-17, 179.96), (0.001, 0.08)),  # A strip across the date line
        ((89.994, -180), (0.006, 360)),
    ],
)
def test_places_are_those_of_scikit_learns_dbscan(seed, corner, degrees):
    rng = np.random.default_rng(seed)
    stays = np.zeros(150, dtype=places.Places.dtype)
    north, east = (corner + rng.random((150, 2)) * degrees).T
    fixes = north, (east + 180) % 360 - 180
    stays["key"], stays["stay"] = places.squares(*fixes), rng.integers(1, 3 * MINUTE, 150)

    stays = stays[np.unique(stays["key"], return_index=True)[1]]
    centres = places._centres(stays["key"])

    ours = places._cluster(np.array([0, len(stays)]), stays, centres, FeatureSettings())
    peer = DBSCAN(eps=100, min_samples=5 * MINUTE)
    theirs = peer.fit_predict(centres, sample_weight=stays["stay"])
    core = peer.core_sample_indices_
    np.testing.assert_array_equal(ours == -1, theirs == -1)
    assert (
        len(set(zip(ours[core], theirs[core], strict=True)))
        == len(set(ours[core]))
        == theirs.max() + 1
    )


def write_map(path, **areas):
    def box(south, north):
        south, north = 50 + south * METRE, 50 + north * METRE
        return [[[7.99, south], [8.01, south], [8.01, north], [7.99, north], [7.99, south]]]

    features = [
        {
            "properties": {"Category": name},
            "geometry": {"type": "Polygon", "coordinates": box(*span)},
        }
        for name, span in areas.items()
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return str(path)


def test_time_share_and_visits_by_category_of_the_map(tmp_path):
    campus = write_map(tmp_path / "map.json", **{"Green space": (-50, 50), "gym": (950, 1050)})
    day = track([0] * 3 + [500] * 2 + [0] * 4, campus_map=campus).loc["2026-03-02", "day"]
    assert day.filter(like="campus").to_dict() == {
        "campus_green_space_minutes": 60,
        "campus_green_space_share": 0.75,
        "campus_green_space_visit_count": 2,
        "campus_gym_minutes": 0,
        "campus_gym_share": 0,
        "campus_gym_visit_count": 0,
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[]", "FeatureCollection"),
        ('{"features": [{"properties": {}}]}', "feature 1 has no `category`"),
        ('{"features": [{"properties": {"category": "a"}, "geometry": null}]}', "polygon"),
    ],
)
def test_a_map_that_cannot_be_used_says_why(tmp_path, text, cause):
    (tmp_path / "map.json").write_text(text)
    with pytest.raises(ValueError, match=cause):
        track([0], campus_map=str(tmp_path / "map.json"))


def test_a_device_seen_often_every_day_is_the_persons_own():
    watch = [
        BluetoothSample(START + d * DAY + h * HOUR, "watch") for d in range(3) for h in range(9)
    ]
    passing = [BluetoothSample(START + n * HOUR, f"stranger {n}") for n in range(5)]
    day = offline([Bluetooth("p", watch + passing)]).loc["p", "2026-03-02", "day"]
    assert (day.bluetooth_own_device_count, day.bluetooth_own_scan_count) == (1, 9)
    assert (day.bluetooth_other_device_count, day.bluetooth_scans_max) == (5, 9)
