import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowtide.ss3 import Hyperparameters
from lowtide.ss3.model import Scorer
from lowtide.ss3.tokens import sentence_spans, tokenise
from tests.ss3.fitting import train

PLAIN = Hyperparameters(sigma=1.0, cutoff=0.0)
# For `low`, "i" is the commonest word (20) and "give up" the commonest bigram (4).
LOW = "I. " * 20 + "give up. " * 4 + "up late. " * 2 + "i give. " * 2
MODEL = train(
    [("low", LOW.replace("I. ", "", 2)), ("ok", "sun. sun")], PLAIN, ngrams=2, positive="low"
)
OTHER = train(
    [("low", "i. " * 50 + "up up up. late give. " * 3), ("ok", "sun sun sun")],
    PLAIN,
    ngrams=2,
    positive="low",
)
pieces = ["give ", "up ", "late ", "I ", "sun ", "zed ", ". ", "\n", "。", "😀", "1.5 ", "www.a.b"]
posts = st.lists(st.sampled_from(pieces), max_size=25).map("".join)


def test_bigrams_have_their_own_maximum_and_must_beat_their_words():
    # "i give" is worth 2/4, and its words 20/20 + 6/20.
    assert {term: values[0] for term, values in MODEL.values.items()} == pytest.approx(
        {"i": 1, "give": 0.3, "up": 0.3, "late": 0.1, "sun": 0, "give up": 1, "up late": 0.5}
    )


@pytest.mark.parametrize(
    ("text", "words", "total"),
    [
        ("Give  up", ["Give  up"], 1),
        ("give. Up", ["give", "Up"], 0.6),
        ("give\nup", ["give", "up"], 0.6),
        ("give zed up", ["give", "up"], 0.6),
        ("give up late", ["give up", "late"], 1.1),
        ("I give up, up late", ["I", "give up", "up late"], 2.5),
    ],
)
def test_a_bigram_replaces_its_words_within_a_sentence(text, words, total):
    assert [word.text for word in MODEL.explain(text)] == words
    assert MODEL.vectors([text])[0, 0] == pytest.approx(total)


def test_no_bigram_joins_two_texts():
    assert MODEL.vectors(["give", "up"])[:, 0] == pytest.approx([0.3, 0.3])


@given(st.lists(posts, max_size=5))
def test_words_add_up_to_the_bit_in_any_batch_beside_any_model(texts):
    for text, vectors in zip(
        texts, Scorer([MODEL, OTHER]).rows(texts)[..., :2].tolist(), strict=True
    ):
        for model, vector in zip([MODEL, OTHER], vectors, strict=True):
            positive = negative = 0.0
            for word in model.explain(text):
                positive, negative = positive + word.positive, negative + word.negative
            assert [positive, negative] == vector


@given(posts)
def test_sentences_hold_every_term_and_bigram(text):
    within = [term for start, end in sentence_spans(text) for term in tokenise(text[start:end], 2)]
    assert sorted(within) == sorted(tokenise(text, 2))
