"""What the estimate knows of the items of the BDI-II, whose wording is under copyright."""

import re
from collections.abc import Iterable

LETTERED = (16, 18)
"""The items on sleep and appetite, whose answers above 0 say which way with an a or b."""

# The paper gives the patterns of items 1 to 4. The others are Lowtide's own.
_HINTS = (
    r"sad|unhappy",
    r"future|work out",
    r"fail",
    r"pleasure|enjoy",
    r"guilt",
    r"punish",
    r"(?:hate|dislike|disappointed in) myself|confidence",
    r"blam|critici[sz]|my fault",
    r"suicid|kill(?:ing)? myself|end my life",
    r"cry\b|crying|cried|cries|tears",
    r"restless|agitat|on edge",
    r"interest|bored",
    r"decid|decision|indecisi",
    r"worthless|useless",
    r"energy|drained",
    r"sleep|slept|insomnia",
    r"irrita|annoy|angry",
    r"appetite|hungry|eat(?:ing)?\b",
    r"concentrat|focus",
    r"tired|fatigue|exhaust",
    r"sex|libido",
)
_PATTERNS = [re.compile(rf"\b(?:{hint})") for hint in _HINTS]
_FIRST_PERSON = re.compile(r"\b(?:i|my)\b")
_SENTENCE_END = re.compile(r"[.!?\n\r]")


def hinted_items(texts: Iterable[str]) -> frozenset[int]:
    """The numbers of the items whose pattern shares a sentence with "I" or "my".

    >>> sorted(hinted_items(["I'm so tired. They failed. My future is sad"]))
    [1, 2, 20]
    """
    sentences = (sentence for text in texts for sentence in _SENTENCE_END.split(text.lower()))
    personal = "\n".join(filter(_FIRST_PERSON.search, sentences))
    return frozenset(item for item, hint in enumerate(_PATTERNS, 1) if hint.search(personal))
