"""Which words gave a post its vector."""

import msgspec

from lowtide.ss3.model import Model
from lowtide.ss3.scoring import sides
from lowtide.ss3.tokens import locate


class Word(msgspec.Struct, frozen=True):
    """A word as it was written, at `post[start:end]`, and what it added to each sum."""

    text: str
    start: int
    end: int
    positive: float
    negative: float


def explain(model: Model, text: str) -> list[Word]:
    """The words that have a value, in reading order. They add up to the post's vector."""
    positive, negative = map(model.categories.index, sides(model))
    return [
        Word(text[start:end], start, end, values[positive], values[negative])
        for term, start, end in locate(text)
        if (values := model.values.get(term.decode()))
    ]
