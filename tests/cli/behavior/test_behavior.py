"""`lowtide behavior` on simulated people, whose `steps_total` alone tells the classes apart."""

import json
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from lowtide.cli import app
from lowtide.config import Study
from lowtide.importers.cohorts import load_labelled
from lowtide.relevance.baselines import BASELINES
from tests.studies import lowtide


def write(folder, people=16, start="2026-03-02", shift=5):
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    rows = [
        (f"p{person}", day, "day", rng.normal() + shift * (person % 2), rng.normal())
        for person in range(people)
        for day in pd.date_range(start, periods=14)
    ]
    columns = ["participant", "date", "epoch", "steps_total", "call_count"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "features.csv", index=False)
    labels = [f"p{person},depression,{person % 2}" for person in range(people)]
    (folder / "labels.csv").write_text("\n".join(["participant,task,positive", *labels]))
    return folder / "features.csv", folder / "labels.csv"


def run(*arguments):
    return (
        CliRunner().invoke(app, ["behavior", *map(str, arguments)], catch_exceptions=False).stdout
    )


def study(tmp_path, *arguments):
    plot = tmp_path / "plot.png"
    points = json.loads(run(*arguments, "--plot", plot, "--json"))
    assert plot.read_bytes().startswith(b"\x89PNG")
    return {(p["series"], p["setting"]): p["balanced_accuracy"] for p in points}


def test_stdout_is_the_json_alone(tmp_path):
    done = lowtide("behavior", "evaluate", *write(tmp_path), "--permutations", 0, "--json")
    results = json.loads(done.stdout)
    assert list(results) == ["relevance", "levels"]
    assert results["levels"]["balanced_accuracy"] >= 0.85
    assert results["levels"]["p_value"] is None
    assert "14 days: 2026-03-02 to 2026-03-15" in done.stderr


def test_the_table_says_which_model_passes_its_test(tmp_path):
    text = run("evaluate", *write(tmp_path), "--permutations", 39)
    assert "levels passes this one test" in text
    assert "relevance does not pass this test" in text
    assert "chance" not in text  # Only the job says that a model beats it.


def test_baselines_get_a_row_each(tmp_path):
    text = run("evaluate", *write(tmp_path, people=6), "--permutations", 0, "--baselines")
    assert [line.split()[0] for line in text.splitlines()[3:11]] == list(BASELINES)
    assert ("[lstm]" in text) == (find_spec("torch") is None)


def test_three_people_get_a_reason(tmp_path):
    assert "at least 2 of each" in run("evaluate", *write(tmp_path, people=3))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("participant,task,positive\np0,anorexia,1", "only for anorexia"),
        ("participant,task,positive\nq,depression,1", "same ids"),
        ("participant,task,instrument,score\np0,depression,MADRS,9", "no cut-off"),
        ("participant,task,instrument,score\np0,depression,PHQ-9,99", "27 at most"),
    ],
)
def test_unusable_labels_are_explained(tmp_path, labels, message):
    files = write(tmp_path)
    files[1].write_text(labels)
    with pytest.raises(ValueError, match=message):
        run("evaluate", *files)


def test_the_latest_label_counts_and_ends_no_later_than_the_data(tmp_path):
    files = write(tmp_path)
    files[1].write_text(
        "participant,task,date,instrument,score\n"
        "p0,depression,2026-03-10,PHQ-9,27\np0,depression,2026-03-03,PHQ-9,0\n"
        "p1,depression,2026-06-01,PHQ-9,0\np2,depression,,PHQ-9,0\n"
    )
    _, labels, ends = load_labelled(*files, "depression", Study())
    assert labels == {"p0": True, "p1": False, "p2": False}
    assert [str(end) for end in ends.values()] == ["2026-03-10", "2026-03-15", "2026-03-15"]


def test_weeks_run_from_both_ends(tmp_path):
    files = write(tmp_path)
    table = pd.read_csv(files[0])
    table.loc[table["date"] < "2026-03-09", "steps_total"] = np.nan
    table.to_csv(files[0], index=False)
    found = study(tmp_path, "weeks", *files)
    assert found["levels, backward", 1] >= 0.85 > found["levels, forward", 1]
    assert found["levels, backward", 2] == found["levels, forward", 2]


def test_people_are_drawn_from_two_of_each_class_to_all_but_two(tmp_path):
    found = study(tmp_path, "people", *write(tmp_path), "--repeats", 3)
    assert [size for model, size in found if model == "levels"] == [4, 6, 10, 12]
    assert found["levels", 12] >= 0.85


def test_only_the_telling_sensor_is_missed(tmp_path):
    found = study(tmp_path, "sensors", *write(tmp_path))
    assert found["levels", "call"] >= 0.85 > found["levels", "steps"]


def test_transfer_does_not_take_a_shared_id_for_one_person(tmp_path):
    reversed_cohort = write(tmp_path / "second", start="2019-09-02", shift=-5)
    found = study(tmp_path, "transfer", *write(tmp_path), *reversed_cohort)
    assert found["levels", "first to second"] <= 0.5


@pytest.mark.slow
def test_globem_years_are_aligned(reference_data):
    folder = reference_data / "globem"
    results = json.loads(
        run("evaluate", folder, folder, "--permutations", 0, "--days", 14, "--json")
    )
    assert (results["levels"]["people"], results["levels"]["positives"]) == (40, 18)
    assert results["levels"]["unscored"] == 0
