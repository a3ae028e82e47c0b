import json
from pathlib import Path

import pytest
from pytest import approx
from typer.testing import CliRunner

from lowtide.cli import app
from tests.importers.test_erisk import subject


def run(command):
    result = CliRunner().invoke(app, ["text", *command.split()], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def collection(folder, **histories):
    Path(folder).mkdir()
    for name, texts in histories.items():
        text_states = [
            (f"2015-01-{day:02} 10:00:00", "", text) for day, text in enumerate(texts, 1)
        ]
        Path(folder, f"{name}.xml").write_text(subject(name, *reversed(text_states)))


@pytest.fixture(autouse=True)
def _study(tmp_path, monkeypatch):
    """A model in which `sad` and `fine` weigh the same, and four people to try it on."""
    monkeypatch.chdir(tmp_path)
    collection("train", x=["sad sad"], y=["fine fine"])
    Path("train.txt").write_text("x 1\ny 0\n")
    Path("train.jsonl").write_text(run("documents train --truth train.txt").stdout)
    run("train train.jsonl --out m --positive positive --negative negative --cutoff 0")
    collection("test", a=["fine", "", "sad sad sad sad sad"], b=["fine"], c=["sad"], d=["fine"])
    Path("test.txt").write_text("a 1\nb 1\nc 0\nd 0\n")


def test_documents_can_keep_one_side():
    output = run("documents train --truth train.txt --only negative").stdout
    assert json.loads(output) == {"label": "negative", "text": "fine fine"}


def test_evaluate_replays_newest_first_files_from_their_oldest_post():
    command = "evaluate test --truth test.txt --model m --policy paper"
    report = json.loads(run(f"{command} --json").stdout)
    assert report["alerts"] == {"a": [3], "c": [1]}
    assert report["decisions"]["erde_50"] == approx((1 + 2 / 4) / 4)
    assert report["rankings"]["score"]["100"]["p_at_10"] == approx(0.2)
    assert ["ERDE", "50", "37.50%"] in [line.split() for line in run(command).stdout.splitlines()]


def test_events_and_labels_with_the_studys_model_and_unmatched_people():
    post = {"type": "post", "id": "1", "time": "2020-01-01T00:00:00Z", "text": "sad"}
    Path("posts").write_text("\n".join(json.dumps({**post, "participant": p}) for p in "az"))
    Path("labels").write_text("participant,task,positive\na,anorexia,1\nb,anorexia,1\n")
    Path("study").write_text('[text.anorexia]\nmodel = "m"\npolicy = "paper"\n')
    result = run("evaluate posts --truth labels --study study --json")
    report = json.loads(result.stdout)
    assert (report["task"], report["decisions"]["recall"]) == ("anorexia", 0.5)
    assert "no posts: 1 participant, first 'b'" in result.stderr
    assert "Not in the truth: 1 participant, first 'z'" in result.stderr


def test_the_wrong_truth_is_an_error():
    with pytest.raises(ValueError, match=r"Nobody in train\.txt has posts"):
        run("evaluate test --truth train.txt")


def test_an_impossible_score_is_not_blamed_on_a_missing_cut_off():
    Path("labels").write_text("participant,task,instrument,score\na,depression,PHQ-9,99\n")
    with pytest.raises(ValueError, match=r"'a' cannot be used\. A PHQ-9 score is 27 at most"):
        run("evaluate test --truth labels --model m")


def test_questionnaires_from_either_command():
    Path("answers").write_text("".join(f"{person}{' 0' * 21}\n" for person in "ab"))
    output = run("questionnaire test --truth answers --model m --json").stdout
    assert run("evaluate test --truth answers --model m --json").stdout == output
    report = json.loads(output)
    # For a, (5 - 1) / 5 = 0.8 gives 30 + floor(34 * 0.2) = 36.
    assert [each["level"] for each in report["estimates"]] == [36, 0, 63, 0]
    assert report["measures"]["UNSLA"]["adodl"] == approx((27 / 63 + 1) / 2)
    assert report["intervals"]["UNSLB"]["dchr"] == {"mean": 0.5, "margin": 0}
    assert "50.00% ± 0.00%" in run("questionnaire test --truth answers --model m").stdout


def test_the_estimate_says_it_is_unvalidated_and_names_stay_text():
    post = {"type": "post", "participant": "\x1b[2J", "id": "1", "time": 1.6e12, "text": "sad"}
    Path("posts").write_text(json.dumps(post))
    output = run("questionnaire posts --model m").stdout
    assert output.startswith("Unvalidated")
    assert "\\x1b[2J: level 63 of 63 (severe)" in output
