import gzip
import json

import pytest
from typer.testing import CliRunner

from lowtide.cli.text import app
from lowtide.ss3 import Model
from lowtide.ss3.model import STARTER_TASKS


def run(*arguments):
    result = CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def lines(*documents):
    return "".join(json.dumps({"label": label, "text": text}) + "\n" for label, text in documents)


@pytest.fixture
def trained(tmp_path):
    def train(content, *options):
        (tmp_path / "in.jsonl").write_text(content, encoding="utf-8")
        run("train", tmp_path / "in.jsonl", "--out", tmp_path / "m", *options)
        return Model.load(tmp_path / "m")

    return train


def test_train_then_score_with_no_options(trained, tmp_path):
    trained(lines(("a", "x x"), ("b", "y y"), ("c", "z z"), ("d", "w w")))
    (tmp_path / "new.gz").write_bytes(gzip.compress(b'{"text": "x X z"}\n\n{"text": ""}\n'))
    output = run("score", tmp_path / "m", tmp_path / "new.gz")
    # lv 1, 0, 0, 0 is four deviations out: sg = (1 + tanh 9) / 2, within 2e-8 of 1.
    assert [json.loads(line)["vector"] for line in output.splitlines()] == [
        pytest.approx({"a": 2, "b": 0, "c": 1, "d": 0}),
        {"a": 0, "b": 0, "c": 0, "d": 0},
    ]


@pytest.mark.parametrize(
    ("labels", "options", "categories", "positive"),
    [
        ([0, 1, "1", 1.0], [], ("0", "1"), "1"),
        ([-1, 1], [], ("-1", "1"), "1"),
        (
            ["Self harm", " self_harm", "Control", "CONTROL"],
            [],
            ("Control", "Self harm"),
            "Self harm",
        ),
        (["a", "b"], [], ("a", "b"), None),
        (["a", "b"], ["--positive", "A"], ("a", "b"), "a"),
        (["a", "b"], ["--negative", "a"], ("a", "b"), "b"),
        (["a", "b", "c"], ["--positive", "c", "--negative", "a"], ("a", "c"), "c"),
    ],
)
def test_labels_as_people_write_them(trained, labels, options, categories, positive):
    model = trained(lines(*[(label, "x x") for label in labels]), *options)
    assert (model.categories, model.positive) == (categories, positive)


def test_a_file_saved_on_windows_gives_the_same_model(trained):
    clean = lines(("a", "x x"), ("b", "y y"))
    saved = "\ufeff" + clean.replace("\n", "\r\n\r\n").replace("label", "Label")
    assert trained(saved).id == trained(clean).id


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", [], "no documents"),
        (lines(("a", "x")), [], "only 'a'"),
        (lines(("a", "😀"), ("b", "")), [], "nothing to learn"),
        (lines(("a", "x"), (None, "y")), [], 'line 2: "label"'),
        (lines(("a", None)), [], 'line 1: "text"'),
        ("label,text\n", [], "line 1: each line must be one JSON object"),
        (lines(("a", "x"), ("b", "y")), ["--positive", "c"], "No document has the label 'c'"),
        (lines(("a", "x"), ("b", "y"), ("c", "z")), ["--positive", "c"], "--negative"),
        (lines(("a", "x"), ("b", "y")), ["--sigma", "nan"], "sigma"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(trained, tmp_path, content, options, message):
    with pytest.raises(ValueError, match=message):
        trained(content, *options)
    assert not (tmp_path / "m").exists()


def test_a_task_name_scores_with_its_starter(tmp_path):
    (tmp_path / "posts").write_text(lines(("", "I feel hopeless, depressed and worthless")))
    vector = json.loads(run("score", "depression", tmp_path / "posts"))["vector"]
    assert vector["depression"] > vector["control"]
    with pytest.raises(ValueError, match="neither a file nor a task"):
        run("score", "anxiety", tmp_path / "posts")


@pytest.mark.parametrize("task", STARTER_TASKS)
def test_the_documented_command_rebuilds_each_starter(reference_data, tmp_path, task):
    options = f"--positive {task} --negative control --cutoff 0 --min-documents 5".split()
    run("train", reference_data / "reddit/posts.jsonl.gz", "--out", tmp_path / "m", *options)
    assert Model.load(tmp_path / "m").id == Model.starter(task).id
