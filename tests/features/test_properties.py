import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from lowtide.features import FeatureSettings
from lowtide.features.catalog import Catalog
from tests.samples import offline, random_events, scrambled

ZONE = "America/New_York"


@pytest.mark.parametrize("seed", range(5))
def test_order_and_repeats_change_nothing(seed):
    events = random_events(seed, count=300)
    assert_frame_equal(
        offline(scrambled(events, seed), timezone=ZONE), offline(events, timezone=ZONE)
    )


@pytest.mark.parametrize("seed", range(5))
def test_nobody_changes_anyone_else(seed):
    events = random_events(seed, count=300)
    alone = offline([event for event in events if event.participant == "b"], timezone=ZONE)
    assert_frame_equal(offline(events, timezone=ZONE).loc[["b"]], alone)


@pytest.mark.parametrize("seed", range(5))
def test_the_four_epochs_add_up_to_the_day(seed):
    additive = [f.name for f in Catalog(FeatureSettings()).features if f.additive]
    table = offline(random_events(seed, count=300), timezone=ZONE)[additive]
    values = table.fillna(0).to_numpy().reshape(-1, 5, len(additive))
    assert {name.split("_")[0] for name in table.columns[values.any(axis=(0, 1))]} >= {
        *("screen", "call", "bluetooth", "location", "steps", "sleep")
    }
    np.testing.assert_allclose(values[:, :4].sum(axis=1), values[:, 4], rtol=1e-5)
