import gzip
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowtide.ss3 import Model
from lowtide.ss3.labels import Document
from lowtide.ss3.model import STARTER_TASKS, Scorer
from lowtide.ss3.tokens import locate, split, tokenise
from lowtide.ss3.values import Hyperparameters, global_values
from tests.ss3.fitting import train

PLAIN = Hyperparameters(sigma=1.0, cutoff=0.0)
DOCUMENTS = [Document("low", "sad sad sad sad tired tired zed"), Document("well", "sun sun")]
STARTERS = [Model.starter(task) for task in STARTER_TASKS]
SCORER = Scorer(STARTERS)
pieces = st.sampled_from(
    [
        "I",
        "don’t",
        " ",
        " ",
        "FEEL",
        "éat",
        "https://a.b/c",
        "'",
        "😀",
        "4",
        ".",
        "\n",
        "I feel ",
        "want to ",
        "my life ",
        "to die ",
    ]
)
posts = st.lists(pieces | st.text(max_size=3), max_size=40).map("".join)


def sg(deviations):
    return 0.5 + 0.5 * math.tanh(3 * deviations - 3)


@pytest.mark.parametrize(("lambda_", "rho"), [(1, 1), (2, 0.5)])
def test_two_categories_by_hand(lambda_, rho):
    # The second term has lv 0.6 and 0.2, so m = d = 0.2.
    counts = np.array([[10, 10], [6, 2], [3, 1]])
    values = global_values(counts, Hyperparameters(1.0, lambda_, rho, cutoff=0.0))
    high, low = sg(2 / lambda_), sg(0)
    assert values[1] == pytest.approx(
        [0.6 * high * ((1 - low) / (1 + low)) ** rho, 0.2 * low * ((1 - high) / (1 + high)) ** rho]
    )
    assert values[2] == pytest.approx([0.3, 0])


def test_four_categories_by_hand():
    # lv 0.8, 0.4, 0.2, 0: the lower median is 0.2, the mean deviation 0.25.
    values = global_values(np.array([[10, 10, 10, 10], [8, 4, 2, 0]]), PLAIN)
    elsewhere = sg(0.2 / 0.25) + sg(0)
    sanction = (3 - elsewhere) / (3 * (elsewhere + 1))
    assert values[1, 0] == pytest.approx(0.8 * sg(0.6 / 0.25) * sanction)
    assert values[1, 3] == 0


@pytest.mark.parametrize(("raw", "kept"), [(False, [0.2, 0.1, 0]), (True, [0, 0, 0])])
def test_cutoff_is_relative_unless_raw(raw, kept):
    counts = np.array([[100, 100], [20, 0], [10, 0], [5, 0]])
    values = global_values(counts, Hyperparameters(sigma=1.0, raw_cutoff=raw))
    assert values[1:, 0] == pytest.approx(kept)


def test_a_vector_is_the_sum_of_its_terms():
    scorer = Scorer([train(DOCUMENTS, PLAIN, positive=side) for side in ("low", "well")])
    vectors = scorer.rows(["Sad, tired, TIRED; sun? zed", "", "😀 https://sad.example"])[..., :2]
    assert vectors[0].tolist() == [[2, 1], [1, 2]]
    assert not vectors[1:].any()
    assert scorer.rows([])[..., :2].shape == (0, 2, 2)


def test_spellings_of_a_word_are_one_term():
    assert tokenise("don't DON’T dont") == [b"dont"] * 3
    assert tokenise("café cafe\u0301 Ｃafe") == [b"cafe"] * 3
    assert tokenise("ГРУСТНО❤️दुखी") == ["грустно".encode(), "दुखी".encode()]


@given(st.lists(posts, max_size=6))
def test_one_at_a_time_equals_a_batch_to_the_bit(texts):
    for text, vector in zip(texts, SCORER.rows(texts)[..., :2], strict=True):
        assert SCORER.rows([text])[..., :2][0].tolist() == vector.tolist()


def test_other_models_do_not_change_a_vector():
    text = ["I feel so tired of eating and of my job, and I want it to stop. " * 40]
    assert (
        Scorer(STARTERS[1:2]).rows(text)[0, 0, :2].tolist() == SCORER.rows(text)[0, 1, :2].tolist()
    )


@given(posts)
def test_words_point_into_the_post_and_add_up(text):
    assert len(locate(text)) == len(split(text))
    words = STARTERS[0].explain(text)
    assert all(text[word.start : word.end] == word.text for word in words)
    sums = [sum(word.positive for word in words), sum(word.negative for word in words)]
    assert sums == pytest.approx(SCORER.rows([text])[0, 0, :2])


def test_offsets_count_characters():
    words = train(DOCUMENTS, PLAIN, positive="low").explain("😀 www.sad.org 'SÁD' ß sun")
    assert [(word.text, word.start, word.end) for word in words] == [
        ("SÁD", 15, 18),
        ("sun", 22, 25),
    ]


def test_save_and_load_change_nothing(tmp_path):
    model = STARTERS[0]
    model.save(tmp_path / "m")
    loaded = Model.load(tmp_path / "m")
    assert (loaded.id, loaded.values) == (model.id, model.values)
    assert (loaded.positive, loaded.calibration) == ("depression", model.calibration)


def test_the_id_follows_content_not_order():
    documents = [Document(label, f"{label} {label} {'x' * n}") for label in "ab" for n in range(6)]
    model = train(documents, PLAIN, positive="a")
    assert model.calibration is not None
    assert train(documents[::-1], PLAIN, positive="a").id == model.id
    assert train(documents[1:], PLAIN, positive="a").id != model.id


def test_a_name_repeated_in_one_document_is_not_saved(tmp_path):
    documents = [Document("a", "sad sad zelda zelda zelda"), Document("b", "sad")]
    train(documents, PLAIN, min_documents=2).save(tmp_path / "m")
    assert json.loads(gzip.decompress((tmp_path / "m").read_bytes()))["terms"] == ["sad"]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 3}, "Upgrade"), ({"terms": []}, "damaged"), ({"positive": "x"}, "damaged")],
)
def test_a_file_that_cannot_be_trusted_is_refused(tmp_path, change, message):
    path = tmp_path / "m"
    train(DOCUMENTS, PLAIN).save(path)
    contents = json.loads(gzip.decompress(path.read_bytes())) | change
    path.write_bytes(gzip.compress(json.dumps(contents).encode()))
    with pytest.raises(ValueError, match=message):
        Model.load(path)
