"""Input that does not fit its format is refused in plain words, under its own name."""

import json
import re

import pytest

from lowtide.config import load_study
from lowtide.events import topics
from tests.samples import at

TIME = at("2026-03-02T12:00")
POST = {"type": "post", "participant": "p", "id": "1", "time": TIME, "text": "Hello."}
LABEL = {"type": "label", "participant": "p", "task": "depression", "time": TIME}
DAILY = {"type": "daily_features", "participant": "p", "date": "2026-03-02"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("feature_delay_s = 900", "`feature_delay_s` must be a number from 0 to 300."),
        ('feature_delay_s = "soon"', "`feature_delay_s` must be a number from 0 to 300."),
        ("feature_delay = 3", "`feature_delay` is unknown; the nearest name is `feature_delay_s`."),
        ("[behavior]\nwindow_days = 7.5", "`window_days` under [behavior] must be a whole number"),
        ("[behavior.reference]\nfeatures = 'f'", "`labels` under [behavior.reference] is missing."),
        ("[labels.due_days]\nGAD-7 = 7\nPHQ-9 = 0", "`PHQ-9` under [labels.due_days] must be"),
        ("[text.anorexia]\n[text.depression]\nenabled = 1", "[text.depression] must be true or"),
        ("[text.Sadness]", "name `Sadness` under [text] must be up to 40 small letters"),
        ("[urgent]\nphrases = ['a', 3]", "item 2 of `phrases` under [urgent] must be text."),
        ("urgent = true", "`urgent` must be a table."),
        ("[labels.due_days]\nPHQ-9 = 7\nphq9 = 14", "names PHQ-9 twice."),
    ],
)
def test_a_study_files_setting(tmp_path, text, said):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(ValueError, match=re.escape(said)):
        load_study(tmp_path / "study.toml")


def test_dead_letters_keep_their_codes(folded):
    steps = {"type": "steps", "participant": "p", "samples": [{"time": TIME, "steps": 1}]}
    cases = [
        (POST | {"id": ""}, "`id` must be text of 1 to 256 characters."),
        (POST | {"time": "noon"}, "`time` must be a number, or a time with its offset such as"),
        ({"type": "post", "participant": "p"}, "`id` is missing."),
        ({"participant": "p"}, "`type` is missing."),
        (POST | {"type": "tweet"}, "`type` must be one of "),
        ([POST], "The message must be an object."),
        (LABEL | {"items": [1, -1]}, "Item 2 of `items` must be a whole number from 0 to 1000."),
        (DAILY | {"features": {"a": 1, "b": "1", "c": "1"}}, "`b` in `features` must be a number."),
        (steps | {"samples": [*steps["samples"], {"time": TIME}]}, "Sample 2: `steps` is miss"),
        (steps | {"samples": [3]}, "Sample 1: It must be an object."),
    ]
    study = folded()
    study.send_raw(topics.FITBIT, [*(json.dumps(each).encode() for each, _ in cases), b'{"a": x}'])
    *letters, malformed = study.dead_letters()
    for letter, (_, said) in zip(letters, cases, strict=True):
        assert letter.reason.startswith(said)
        assert letter.code == ("invalid_sample" if "ample" in said else "invalid_message")
    assert malformed.code == "not_json" and malformed.reason.endswith("it goes wrong at byte 6.")
