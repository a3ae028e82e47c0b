from datetime import date

import pandas as pd
import pytest

from lowtide.events.label_dates import label_date
from lowtide.features.participants import SensorState
from lowtide.importers.feature_tables import read_feature_table, read_label_table

HEADER = "participant,date,epoch,a,b\n"
CLEAN = HEADER + "'=x,2026-03-14,day,1.5,\n007,2026-03-02,day,2,3\n007,2026-03-02,night,0,1\n"
EXPECTED = pd.DataFrame(
    {
        "participant": ["007", "007", "=x"],
        "date": pd.to_datetime(["2026-03-02", "2026-03-02", "2026-03-14"]).as_unit("ns"),
        "epoch": ["night", "day", "day"],
        "a": [0, 2, 1.5],
        "b": [1, 3, None],
    }
)


def read(folder, *contents):
    for number, content in enumerate(contents):
        (folder / f"{number}.csv").write_text(content)
    return read_feature_table([folder])


@pytest.mark.parametrize(
    "contents",
    [
        [CLEAN],
        [CLEAN, CLEAN],
        [f"```csv\n{CLEAN}```\n"],
        [
            "Features\n\nParticipant;Date;Epoch;a;b;note\n'=x;14/03/2026;Day;1,5;NA;ill\n;;;;;\n"
            "007;02/03/2026;DAY;2;3;\n007;02/03/2026;night;0;1;\n"
        ],
        [
            "pid,date,f_x:a:allday,f_x:a:night,f_x:a_norm:night,f_x:a_dis:night,f_x:a:7dhist\n"
            "007,2026-03-02,2,0,9,h,9\n",
            HEADER + "'=x,2026-03-14,day,1.5,\n",
            "pid,date,f_y:b:allday,f_y:b:night\n007,2026-03-02,3,1\n",
        ],
    ],
)
def test_layouts_give_one_table(tmp_path, contents):
    pd.testing.assert_frame_equal(read(tmp_path, *contents), EXPECTED)


def test_parquet(tmp_path):
    EXPECTED.to_parquet(tmp_path / "f")
    pd.testing.assert_frame_equal(read_feature_table([tmp_path / "f"]), EXPECTED)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("007,2026-03-02,day,5,3", "'007' on 2026-03-02 .* two values of 'a'"),
        ("p,2026-03-02,12:00,1,1", "line 5, 'epoch' is '12:00'"),
        ("p,2026-03-02,day,many,1", "line 5, 'a' is not a number"),
        ("p,01/02/2026,day,1,1", "line 5.*YYYY-MM-DD"),
        ("p,2026-03-02,day,1", "line 5 is cut off"),
    ],
)
def test_faults_are_named(tmp_path, row, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, CLEAN + row)


def test_a_bad_label_is_named(tmp_path):
    (tmp_path / "f").write_text("participant,task,positive\np,depression,1\nq,depression,maybe")
    with pytest.raises(ValueError, match="line 3"):
        read_label_table([tmp_path / "f"])


@pytest.mark.slow
def test_globem(reference_data):
    labels = read_label_table([reference_data / "globem"])
    assert (len(labels), sum(label.positive for label in labels)) == (40, 18)
    year = reference_data / "globem/INS-W-sample_1"
    table = read_feature_table([year])
    source = pd.read_csv(year / "FeatureData/steps.csv.gz").sort_values(["pid", "date"])
    name = "fitbit_steps_intraday_rapids_sumsteps"
    expected = list(source[f"f_steps:{name}:morning"])
    assert list(table[table.epoch == "morning"][name]) == pytest.approx(expected, nan_ok=True)
    assert table.shape[1] == 3 + (99 + 87 + 123 + 126 + 102 + 66) // 3


@pytest.mark.parametrize("time", ["2026-03-09T20:00:00-08:00", "2026-03-10T01:00:00+09:00"])
def test_an_answer_is_never_dated_later_than_it_is_written_or_than_in_the_zone(tmp_path, time):
    (tmp_path / "phq.csv").write_text(f"participant,date,instrument,score\np,{time},PHQ-9,12\n")
    (label,) = read_label_table([tmp_path / "phq.csv"])
    assert (label.task, label_date("UTC", SensorState(), label)) == ("depression", date(2026, 3, 9))
