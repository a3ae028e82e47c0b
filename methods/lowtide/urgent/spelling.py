"""Puts text as people type it into the one spelling that the rules are written in.

Folding removes case, accents and apostrophes in any language, and respelling then replaces English
slang and disguises. SS3's tokeniser will not do here: it loses digits, stars and commas, and model
files fix its rules.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import product

import numpy as np

from lowtide.ss3.tokens import APOSTROPHES, BREAK, beyond_ascii_folded, split

Span = tuple[int, int]

# Accents, the optional vowel points of Hebrew and Arabic, and the selectors that style an emoji.
_OPTIONAL_MARK = re.compile("[\u0300-\u036f\u0591-\u05c7\u0640\u064b-\u065f\ufe00-\ufe0f]")
# Letters that Unicode does not take apart, though people type them without their stroke or dot.
_PLAIN_LETTERS = str.maketrans("\u0131\u0142\u00f8\u0111", "ilod")


@lru_cache(maxsize=65_536)
def _fold(character: str) -> str:
    category = unicodedata.category(character)
    if character in APOSTROPHES or category == "Cf":
        return ""
    if category[0] in "LMN":
        parts = unicodedata.normalize("NFKD", character).casefold().translate(_PLAIN_LETTERS)
        return "".join(
            part for part in _OPTIONAL_MARK.sub("", parts) if unicodedata.category(part)[0] in "LMN"
        )
    if character in "\n\r":
        return "\n"
    if character == "*":
        return "*"
    if split(character) == [BREAK]:
        return "."
    return " " if character.isspace() or character in '-_/~"\u201c\u201d' else ","


_ASCII_DROPPED = bytes(code for code in range(128) if not _fold(chr(code)))
_ASCII_FOLDED = bytes(ord(_fold(chr(code)) or " ") if code < 128 else code for code in range(256))
_MAY_CHANGE_LENGTH = re.compile(f"[{_ASCII_DROPPED.decode()}\x80-\U0010ffff]")


def fold(text: str) -> str:
    """Plain letters, digits, stars, spaces and line ends, with "." or "," for any other mark.

    >>> fold("I'm DONE; self-harm, café!")
    'im done, self harm, cafe.'
    """
    text = beyond_ascii_folded(text, _fold)
    return text.encode().translate(_ASCII_FOLDED, _ASCII_DROPPED).decode()


def unfolded(text: str, spans: Iterable[Span]) -> Iterator[Span]:
    """Where spans of `fold(text)` lie in `text`."""
    lengths = np.ones(len(text), np.intp)
    for found in _MAY_CHANGE_LENGTH.finditer(text):
        lengths[found.start()] = len(_fold(found[0]))
    ends = lengths.cumsum().tolist()
    return ((bisect_right(ends, start), bisect_left(ends, end) + 1) for start, end in spans)


_TYPED = {
    "i am": "im iam",
    "i have": "ive",
    "i would": "id",
    "i am going to": "ima imma",
    "i do not know": "idk",
    "i do not want to": "idw",
    "i want to die": "iwanttodie iwannadie iwtd",
    "want to die": "wanttodie wannadie",
    "want to": "wanna wana wanta wann wnna",
    "going to": "gonna gunna gona gonne finna boutta",
    "need to": "gotta",
    "trying to": "tryna",
    "do not": "dont doesnt dnt",
    "did not": "didnt",
    "will not": "wont",
    "would not": "wouldnt",
    "should not": "shouldnt",
    "have not": "havent hasnt",
    "had not": "hadnt",
    "is not": "isnt arent aint",
    "was not": "wasnt werent",
    "would have": "wouldve",
    "should have": "shouldve shoulda",
    "cant": "cannot couldnt",
    "it is": "its",
    "what is": "whats",
    "there is": "theres",
    "life is": "lifes",
    "he is": "hes",
    "she is": "shes",
    "they are": "theyre",
    "you are": "youre",
    "you": "u",
    "about": "abt bout",
    "because": "bc cuz cos coz",
    "myself": "meself mself myslf",
    "kill myself": "killmyself kmsing",
    "kill": "kil kll",
    "killing": "killin kiling",
    "want": "wnat watn wan",
    "cutting": "cuttin cuting",
    "ending": "endin",
    "thinking": "thinkin",
    "feeling": "feelin",
    "dying": "dieing dyin",
    "suicide": "sewerslide sewercide sewerside suiside sucide suicde seppuku",
    "suicidal": "sewerslidal sewercidal sewersidal suisidal suicidial sucidial",
    "overdosed": "oded",
    "overdosing": "oding",
    "self harm": "selfharm",
    "self harming": "selfharming shing",
    "self harmed": "selfharmed shd",
    "tonight": "tonite 2nite 2night",
    "tomorrow": "tmrw tmr tomorow tommorow",
    "pills": "tablets meds medication medications painkillers antidepressants paracetamol tylenol "
    "ibuprofen advil aspirin xanax benadryl sleepers opioids",
    # These words change nothing that a rule asks.
    "": "just jus really rly rlly fucking fuckin fking fkn fcking fucken f*cking f**king f***ing "
    "freaking effing goddamn damn literally honestly seriously actually genuinely truly simply "
    "finally kinda sorta lowkey highkey legit probably definitely basically totally completely "
    "absolutely desperately constantly currently always still also even ever very extremely "
    "actively passively deeply secretly recently often sometimes maybe already quietly",
}
_DISGUISED = (
    "kill killing killed die dying dead death suicide suicidal myself unalive overdose overdosed "
    "cut cutting harm harming hang kms"
)
_STAND_INS = {"a": "4*", "e": "3*", "i": "1*", "o": "0*", "u": "*", "l": "1*", "s": "5"}

_SYMBOL = re.compile(
    r"!(?:(?<=\bk!)(?=ll)|(?<=\bd!)(?=e\b)|(?<=su!)(?=c)|(?<=su[i!]c!)(?=d))"
    r"|\$(?=u[i1!]c|elf)|@(?:(?<=\bh@)(?=rm|ng)|(?<=de@)(?=d\b|th\b)|(?<=c[i1!]d@)|(?<=un@))",
    re.IGNORECASE,
)
_LETTERS = {"!": "i", "$": "s", "@": "a"}


def _disguises(word: str) -> Iterator[str]:
    """The word with digits or stars for letters, drawn out, and if it is long, mistyped."""
    yield from map("".join, product(*(each + _STAND_INS.get(each, "") for each in word)))
    for at, letter in enumerate(word):
        yield from (word[:at] + letter * times + word[at + 1 :] for times in range(3, 9))
        if at and (word.startswith("suic") or word == "myself"):
            yield word[:at] + word[at + 1 :]
            yield word[:at] + letter + word[at:]
            yield word[:at] + word[at + 1 : at + 2] + letter + word[at + 2 :]
    yield word + word[-1]


SPELLINGS = {
    **{typed: word for word in _DISGUISED.split() for typed in _disguises(word)},
    **{word: word for word in _DISGUISED.split()},
    **{typed: words for words, all_typed in _TYPED.items() for typed in all_typed.split()},
}
"""What a folded word stands for: one word, several or none."""

_JOINED = re.compile(
    r" (?:(my self|can not|any more|sewer slide|un alive|s h|k m s|good bye)"
    r"|2(?= (?:die|kill|kms|end|be|live|cut) )|ill(?<!ly ill)(?= \w)|odd(?<= i odd))(?= )"
)
_JOINED_AS = {" 2": " to", " ill": " i will", " odd": " overdosed", " can not": " cant"}


_PARTS = {
    "self": "myself",
    "more": "anymore",
    "can": "cant",
    "sewer": "suicide",
    "un": "unalive",
    "h": "sh",
    "k": "kms",
    "bye": "goodbye",
    "odd": "overdosed",
}
"""One typed word from each spelling in `_JOINED`, and what it is part of."""


def typed_as(words: frozenset[str]) -> frozenset[str]:
    """The typed words of which a sentence must have one for `respelled` to give any of `words`."""
    return words.union(*(_TYPED_AS.get(word, ()) for word in words))


def _typed_by_word() -> dict[str, list[str]]:
    typed_by_word: dict[str, list[str]] = {}
    for typed, words in (SPELLINGS | _PARTS).items():
        for word in words.split():
            typed_by_word.setdefault(word, []).append(typed)
    return typed_by_word


_TYPED_AS = _typed_by_word()


def with_letters(text: str) -> str:
    """The text with letters for the symbols in words such as "k!ll", each in the same place."""
    if "!" in text or "$" in text or "@" in text:
        return _SYMBOL.sub(lambda symbol: _LETTERS[symbol[0]], text)
    return text


def words_of(folded: str) -> list[str]:
    """The words and commas of a folded sentence, as typed."""
    words = folded.replace(",", " , ").split()
    return [word.strip("*") for word in words] if "*" in folded else words


def respelled(words: list[str]) -> str:
    """The words in the rules' spelling, with a space before and after each.

    >>> respelled(words_of("im just gonna k*ll my self"))
    ' i am going to kill myself '
    """
    line = f" {' '.join(filter(None, map(SPELLINGS.get, words, words)))} "
    line = _JOINED.sub(lambda two: _JOINED_AS.get(two[0]) or " " + two[0].replace(" ", ""), line)
    return line.replace(" sewerslide ", " suicide ")
