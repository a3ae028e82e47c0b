"""Which words gave a post its vector."""

import msgspec

from lowtide.ss3.model import Model
from lowtide.ss3.scoring import sides
from lowtide.ss3.tokens import locate


class Word(msgspec.Struct, frozen=True):
    """A word or bigram as written, at `post[start:end]`, and what it added to each sum."""

    text: str
    start: int
    end: int
    positive: float
    negative: float


def explain(model: Model, text: str, compared: tuple[str, str] | None = None) -> list[Word]:
    """The words and bigrams that have a value, in reading order. They add up to the post's vector.

    They never overlap, and each lies within one sentence. `compared` names the categories that
    `positive` and `negative` stand for, where they are not the model's own two.
    """
    positive, negative = map(model.categories.index, compared or sides(model))
    unread = [(term.decode(), start, end) for term, start, end in locate(text)][::-1]
    words = []
    while unread:
        term, start, end = unread.pop()
        if unread and (bigram := f"{term} {unread[-1][0]}") in model.values:
            term, end = bigram, unread.pop()[2]
        if values := model.values.get(term):
            words.append(Word(text[start:end], start, end, values[positive], values[negative]))
    return words
