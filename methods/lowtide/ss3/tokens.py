"""Text to terms: one tokeniser for every model, so that a post is split once for all tasks.

A term is a run of letters and digits of any script, case-folded, without accents or apostrophes,
and with every digit written 0. Links are not terms. Terms are UTF-8 bytes, because
`bytes.translate` and `bytes.split` then do nearly all the work in C. Each character is folded on
its own, which is what lets `locate` point back into the original text.

A bigram is two neighbouring terms of one sentence, spelled with a space between them.

Model files hold terms, so changing these rules needs a new model format version.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

BREAK = b"."
"""What `split` gives for a sentence mark. No term is spelled like it."""

APOSTROPHES = "'`\u00b4\u02bc\u2018\u2019\uff07"
_INVISIBLE = "\u00ad\u200c\u200d"  # soft hyphen and joiners, which sit inside words
# With the ellipsis, Unicode's line ends, and the marks of CJK, Arabic, Urdu and Indic scripts.
_SENTENCE_MARKS = ".!?\n\r\u2026\u2028\u2029\u3002\uff01\uff0e\uff1f\u061f\u06d4\u0964\u0965"
_LINK = re.compile(r"(?:https?://|\bwww\.)[^\s)\]>]*[^\s)\]>.!?]", re.IGNORECASE)
_DECIMAL_POINT = re.compile(r"\.(?<=[0-9]\.)(?=[0-9])")
_SENTENCE = re.compile(rb"w[^.]*\.*")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


@lru_cache(maxsize=65_536)
def _fold(character: str) -> str:
    """Return a character's folded letters, "" to drop it, " " between words or "." for a stop."""
    if character in _SENTENCE_MARKS:
        return "."
    if character in APOSTROPHES or character in _INVISIBLE:
        return ""
    if character.isdecimal():
        return "0"
    if not _in_word(character):
        return " "
    parts = unicodedata.normalize("NFKD", character).casefold()
    return "".join(part for part in parts if _in_word(part) and not "\u0300" <= part <= "\u036f")


def _in_word(character: str) -> bool:
    # Many scripts write vowels as marks; the marks that style an emoji are no part of a word.
    styles_emoji = "\ufe00" <= character <= "\ufe0f" or character == "\u20e3"
    return unicodedata.category(character)[0] in "LMN" and not styles_emoji


_ASCII_DROPPED = bytes(code for code in range(128) if not _fold(chr(code)))
_ASCII_FOLDED = bytes(ord(_fold(chr(code)) or " ") if code < 128 else code for code in range(256))


def _blank(text: str, filler: str = " ") -> str:
    """The text with `filler` over its links and decimal points, whose dots end no sentence."""
    # The substring tests cost far less than the pattern, and most posts have no link.
    if (":" in text and "://" in text) or "ww." in text or ("W" in text and "WW." in text):
        text = _LINK.sub(lambda link: filler * len(link[0]), text)
    return _DECIMAL_POINT.sub(filler, text)


def beyond_ascii_folded(text: str, fold: Callable[[str], str]) -> str:
    """The text with `fold` applied to each character outside ASCII."""
    # Phones write this apostrophe, and in English it is often the only such character.
    text = text.replace("\u2019", fold("\u2019"))
    return text if text.isascii() else _NOT_ASCII.sub(lambda match: fold(match[0]), text)


def _shaper(kind: Callable[[str], str]) -> Callable[[str], bytes]:
    """A function that replaces each character of a text by the ASCII one for its kind."""
    table = bytes(ord(kind(chr(code))) if code < 128 else code for code in range(256))
    return lambda text: beyond_ascii_folded(text, kind).encode().translate(table)


_term_shape = _shaper(lambda each: {"": "'", " ": " ", ".": "."}.get(_fold(each), "w"))
_sentence_shape = _shaper(
    lambda each: "." if _fold(each) == "." else " " if each.isspace() else "w"
)


def split(text: str) -> list[bytes]:
    """The terms of a text in order, with a `BREAK` for each sentence mark.

    >>> split("No sleep. 2.5 hours")
    [b'no', b'sleep', b'.', b'0', b'0', b'hours']
    """
    return folded(text).replace(BREAK, b" . ").split()


def folded(text: str) -> bytes:
    """What `split` gives, with spaces or a `BREAK` between the terms."""
    text = beyond_ascii_folded(_blank(text), _fold)
    return text.encode().translate(_ASCII_FOLDED, _ASCII_DROPPED)


def tokenise(text: str, ngrams: int = 1) -> list[bytes]:
    """The single terms of a text in order, then its bigrams if `ngrams` is 2.

    >>> tokenise("I don't sleep: 45 CAFÉS https://example.org/a")
    [b'i', b'dont', b'sleep', b'00', b'cafes']
    >>> tokenise("So tired. Again", ngrams=2)
    [b'so', b'tired', b'again', b'so tired']
    """
    pieces = split(text)
    terms = [piece for piece in pieces if piece != BREAK]
    if ngrams == 2:
        terms += [b" ".join(pair) for pair in pairwise(pieces) if BREAK not in pair]
    return terms


def locate(text: str) -> NDArray[np.intp]:
    """A row for each piece that `split` gives, with its start and end in `text`, in characters.

    >>> locate("'I don't.'").tolist()
    [[1, 2], [3, 8], [8, 9]]
    """
    shape = np.frombuffer(b" %b " % _term_shape(_blank(text)), np.uint8)
    (places,) = (shape != ord("'")).nonzero()  # An apostrophe neither starts nor ends a term.
    kinds = shape[places]
    is_edge = (kinds[1:] != kinds[:-1]) | (kinds[1:] == ord("."))
    starts = places[1:][is_edge & (kinds[1:] != ord(" "))] - 1
    return np.stack((starts, places[:-1][is_edge & (kinds[:-1] != ord(" "))]), axis=1)


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """The start and end of each sentence, with its closing marks and without outer white space.

    Every term and bigram lies within one.

    >>> sentence_spans("Why?! I lost 2.5 kg\\n\\nSee www.example.org.")
    [(0, 5), (6, 19), (21, 41)]
    """
    spans = map(re.Match.span, _SENTENCE.finditer(_sentence_shape(_blank(text, "w"))))
    return [(start, start + len(text[start:end].rstrip())) for start, end in spans]
