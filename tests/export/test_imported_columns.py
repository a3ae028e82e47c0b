"""Which imported features an export names."""

from datetime import date

import pandas as pd
import pytest

from lowtide.admin.lag import Lag
from lowtide.client import DailyFeatures
from lowtide.export.files import write_results
from lowtide.export.folder import new_export
from lowtide.export.selection import Selection
from tests.export.test_analysis import export, phq


@pytest.fixture(scope="module")
def study(folded):
    nights = [DailyFeatures("a", date(2026, 3, day), {"hrv": day}, "night") for day in (1, 2, 3)]
    other = DailyFeatures("b", date(2026, 3, 1), {"lithium_dose": 1})
    return folded().send([*nights, other, phq("a", 2, 5)])


def test_an_own_copy_names_no_feature_that_only_others_have(study, tmp_path):
    with new_export(tmp_path, is_own_copy=True) as draft:
        write_results(draft, study.store, study.study, Lag({}), selection=Selection(people=("a",)))
    assert pd.read_csv(tmp_path / "features.csv").hrv.sum() == 6
    assert not [file for file in tmp_path.iterdir() if "lithium" in file.read_text()]


def test_windows_have_a_feature_in_the_epochs_that_it_was_sent_for(study, tmp_path):
    (row,) = export(study, tmp_path, people=("a",))("windows").to_dict("records")
    assert [*row][-2:] == ["lithium_dose", "hrv__night"] and "hrv" not in row
    assert (row["days"], row["hrv__night"]) == (2, 1.5)
