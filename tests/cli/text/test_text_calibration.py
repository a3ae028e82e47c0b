import json
import random
import re

import pytest

from lowtide.ss3 import Model
from lowtide.ss3.model import Scorer
from lowtide.ss3.policies import Detector, TaskSettings
from tests.cli.text.test_text import lines, run
from tests.formats.write_fixtures import FOLDER
from tests.samples import LOW_POST, PLAIN_POST

# One post in twenty alarms the starter, though the study knows these writers to be well.
POSTS = [f"{PLAIN_POST if n % 20 else LOW_POST} {n}" for n in range(400)]
EVENT = {"type": "post", "participant": "p", "time": 1748779200000}
FILES = {
    "a.jsonl": "".join(json.dumps({"text": text}) + "\n" for text in POSTS),
    "labelled.jsonl": lines(*(("Control", text) for text in POSTS)),
    "events.jsonl": "".join(
        json.dumps(EVENT | {"id": str(n), "text": POSTS[n]}) + "\n" for n in [*range(400), 0, 0]
    ),
    "a.csv": "id;Text\r\n" + "".join(f'1;"{text}"\r\n' for text in POSTS),
    "a.txt": "[" + "\n\n".join(POSTS),
}


def calibrate(folder, name, content, *options):
    (folder / name).write_text(content, encoding="utf-8-sig")
    output = run("calibrate", "depression", folder / name, "--out", folder / "m", *options)
    return output, Model.load(folder / "m")


@pytest.mark.parametrize("name", FILES)
def test_every_form_of_ordinary_posts_gives_the_same_model(tmp_path, name):
    output, model = calibrate(tmp_path, name, FILES[name])
    assert "400 ordinary posts" in output
    assert model.id == Model.starter("depression").calibrated_to_ordinary(POSTS).id


def test_the_reported_rates_are_those_of_a_simulated_writer(tmp_path):
    output, after = calibrate(tmp_path, "a.txt", FILES["a.txt"])
    (old_rate, old_h), (new_rate, new_h) = (
        map(float, each) for each in re.findall(r": ([\d.]+), at threshold ([\d.]+)", output)
    )
    detector = Detector(after, TaskSettings())
    steps = detector.steps(Scorer([after]).rows(POSTS)[:, 0]).tolist()
    statistic = crossings = 0
    for step in random.Random(0).choices(steps, k=500_000):
        statistic = max(0, statistic + step)
        if statistic > old_h:
            statistic, crossings = 0, crossings + 1
    assert old_rate == pytest.approx(crossings / 50, rel=0.15)
    assert new_rate <= 0.5 < 5 < old_rate
    assert new_h == detector.threshold > old_h


@pytest.mark.parametrize(
    ("posts", "message"),
    [
        (POSTS[:199], "200 or more different"),
        ([PLAIN_POST] * 400, "these 400 hold 1"),
        ([], "Too few"),
        ([f"{LOW_POST} {n}" for n in range(200)], "them as negatives"),
    ],
)
def test_posts_that_can_set_no_threshold_are_refused(tmp_path, posts, message):
    with pytest.raises(ValueError, match=message):
        calibrate(tmp_path, "a.txt", "\n".join(posts))
    assert not (tmp_path / "m").exists()


def test_posts_labelled_at_risk_are_ordinary_only_if_asked(tmp_path):
    content = lines(*(("depression", text) for text in POSTS))
    with pytest.raises(ValueError, match="not the documents"):
        calibrate(tmp_path, "a.jsonl", content)
    assert "400 ordinary posts" in calibrate(tmp_path, "a.jsonl", content, "--ordinary")[0]


def test_a_model_of_format_1_keeps_its_steps():
    before = Model.load(FOLDER / "model-v1-calibrated.ss3")
    texts = [f"a good game by the sea {n}" for n in range(200)]
    after = before.calibrated_to_ordinary(texts)
    rows = Scorer([before, after]).rows(["> so sad", *texts])
    old, new = before.calibration, after.calibration
    assert new.steps(rows[:, 1], 0.25).tolist() == old.steps(rows[:, 0], 0.25).tolist()
    assert sum(posts for _, posts in new.controls) == 200


def test_repeated_negatives_are_one_category_that_can_learn_more(tmp_path):
    posts = [(label, f"{label} {label} so {'x' * n}") for n in range(8) for label in "abcd"]
    files = {"all": posts, "first": posts[:24], "more": posts[24:]}
    for name, some in files.items():
        (tmp_path / name).write_text(lines(*some))
    options = ["--positive", "a", "--negative", "c", "--negative", "B", "--few-words", 1]
    run("train", tmp_path / "all", "--out", tmp_path / "at-once", *options)
    run("train", tmp_path / "first", "--out", tmp_path / "m", *options)
    run("update", tmp_path / "m", tmp_path / "more", "--out", tmp_path / "m")
    run("calibrate", tmp_path / "m", tmp_path / "all", "--out", tmp_path / "m")
    model = Model.load(tmp_path / "m")
    assert model.id == Model.load(tmp_path / "at-once").id
    assert model.predict(["a", "b", "c", "d"]) == ["a", "c", "c", None]
