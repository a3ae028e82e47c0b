"""Simulated posts: the starters' terms under a Zipf law, with the punctuation of a forum."""

from functools import cache
from importlib.resources import as_file, files

import numpy as np

from lowtide.ss3 import contents

WORDS = 200
_UNKNOWN_SHARE = 0.05
_TYPOGRAPHIC_SHARE = 0.3  # of posts, as phones write apostrophes
_LINK_SHARE = 0.05
_ENDINGS = {" ": 0.88, ", ": 0.05, ". ": 0.055, "? ": 0.005, ".\n\n": 0.01}


@cache
def _vocabulary(category: str) -> tuple[np.ndarray, np.ndarray, float]:
    """A category's words and bigrams, commonest first, their chances, and words per term."""
    task = "depression" if category == "control" else category
    with as_file(files("lowtide.ss3") / "starters" / f"{task}.ss3") as path:
        model = contents.read(path)
    counts = np.array(model.counts[model.categories.index(category)])
    ranked = [model.terms[row] for row in np.argsort(-counts, kind="stable") if counts[row]]
    chances = 1 / (np.arange(len(ranked)) + 2.7)  # Zipf's law, with Mandelbrot's offset
    chances /= chances.sum()
    length = float(chances @ [1 + term.count(" ") for term in ranked])
    return np.array(ranked, object), chances, length


def texts(count: int, category: str = "control", words: int = WORDS, seed: int = 0) -> list[str]:
    """Posts of `words` words on average, in the terms of `control` or of a task's own forum."""
    random = np.random.default_rng(seed)
    terms, chances, length = _vocabulary(category)
    ends = np.cumsum(1 + random.gamma(4, words / length / 4, count).astype(int))
    drawn = random.choice(terms, ends[-1], p=chances)
    unknown = np.flatnonzero(random.random(len(drawn)) < _UNKNOWN_SHARE)
    letters = random.integers(ord("a"), ord("z") + 1, (len(unknown), 7), np.uint8)
    drawn[unknown] = letters.view("S7").ravel().astype(str)
    drawn += random.choice(np.array([*_ENDINGS], object), len(drawn), p=[*_ENDINGS.values()])
    made = []
    for part in np.split(drawn, ends[:-1]):
        apostrophe = "\u2019" if random.random() < _TYPOGRAPHIC_SHARE else "'"
        link = "https://example.org/a" if random.random() < _LINK_SHARE else ""
        text = "".join(part).capitalize().replace(" i ", " I ")
        made.append(
            text.replace(" im ", f" I{apostrophe}m ").replace("dont", f"don{apostrophe}t") + link
        )
    return made
