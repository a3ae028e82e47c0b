import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowtide.ss3 import Model
from lowtide.ss3.explanation import sentences
from lowtide.ss3.own_words import own_words
from lowtide.ss3.tokens import tokenise

MODEL = Model.starter("self_harm")


@pytest.mark.parametrize(
    ("text", "own"),
    [
        ("see https://a.org/sad and WWW.sad.de/x now", "see and now"),
        ("see [this page](/wiki/sad_(mood)) now", "see this page now"),
        ("see sad.com, sad.co.uk/a or t.co/sad now", "see or now"),
        ("write to sad.one@mail.example.org now", "write to now"),
        ("so tired.Nothing helps and/or works", "so tired nothing helps and or works"),
        ("@sad_one hi #sad#alone there", "hi there"),
        ("ask u/sad-one in /r/depression or r/sad", "ask in or"),
        ("[NAME] is [RELIGION]", "is"),
        ("> sad\n  &gt;&gt; sad\r\n&amp;gt; sad\n\\> sad\nfine > good", "fine good"),
        (">_< sad\n>!sad!<", "sad sad"),
        ("true RT @ann: sad\nsad", "true"),
        ('he said "I am so sad and want it to end" today', "he said today"),
        ("he said “I am so sad and want it to end” today", "he said today"),
        ('I am "fine" and I have been that way for a very long "time"', None),
        ("I am 5'4\" and I have been that tall for years, he is 6'1\"", None),
        ("don&#39;t don&amp;#39;t don&#x27;t don&rsquo;t don #39;t", "dont " * 5),
        ("a &amp; b &amp;amp; c&nbsp;d &amp;#x200B; caf&eacute; R&D; ok", "a b c d cafe r d ok"),
    ],
)
def test_only_the_writers_words_are_terms(text, own):
    assert tokenise(own_words(text)) == tokenise(own or text)


def test_no_bigram_reaches_across_what_is_left_out():
    assert tokenise(own_words("kill @ann myself"), ngrams=2) == [b"kill", b"myself"]


def test_a_word_with_an_entity_is_shown_whole():
    assert [word.text for word in MODEL.explain("@ann can&amp;#39;t")] == ["can&amp;#39;t"]


PIECES = ["want", "to", "die", "RT @a", "a.com", "&amp;", "#39;", "&gt;", "](", "r/", "www.", "2"]


@given(st.lists(st.sampled_from([*PIECES, *' \n."“”>#@&;)', " ", " "]), max_size=40).map("".join))
def test_explanations_point_into_the_original_and_add_up(text):
    assert len(own_words(text)) == len(text)
    words = MODEL.explain(text)
    assert all(text[word.start : word.end] == word.text for word in words)
    total = sum(each.positive for each in sentences(text, words))
    assert total == pytest.approx(MODEL.vectors([text])[0, MODEL.categories.index("self_harm")])
