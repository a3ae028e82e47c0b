"""Text to terms: one tokeniser for every model, so that a post is split once for all tasks.

A term is a run of letters and digits of any script, case-folded, without accents or apostrophes,
and with every digit written 0. Links are not terms. Terms are UTF-8 bytes, because
`bytes.translate` and `bytes.split` then do nearly all the work in C. Each character is folded on
its own, which is what lets `locate` point back into the original text.

Model files hold terms, so changing these rules needs a new model format version.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

_APOSTROPHES = "'`\u00b4\u02bc\u2018\u2019\uff07"
_INVISIBLE = "\u00ad\u200c\u200d"  # soft hyphen and joiners, which sit inside words
_LINK = re.compile(r"(?:https?://|\bwww\.)[^\s)\]>]+", re.IGNORECASE)
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


@lru_cache(maxsize=65_536)
def _fold(character: str) -> str:
    """What a character adds to a term: letters, nothing, or one space if it ends the term."""
    if character in _APOSTROPHES or character in _INVISIBLE:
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


def _blank_links(text: str) -> str:
    # The substring tests cost far less than the pattern, and most posts have no link.
    if "://" in text or "ww." in text or "WW." in text:
        return _LINK.sub(lambda link: " " * len(link[0]), text)
    return text


def tokenise(text: str) -> list[bytes]:
    """The terms of a text, in order.

    >>> tokenise("I don't sleep: 45 CAFÉS https://example.org/a")
    [b'i', b'dont', b'sleep', b'00', b'cafes']
    """
    text = _blank_links(text)
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda match: _fold(match[0]), text)
    return text.encode().translate(_ASCII_FOLDED, _ASCII_DROPPED).split()


def locate(text: str) -> Iterator[tuple[bytes, int, int]]:
    """The terms that `tokenise` gives, each with its start and end in `text`, in characters."""
    shape = "".join(
        {"": "'", " ": " "}.get(_fold(character), "w") for character in _blank_links(text)
    )
    for word in re.finditer(r"w(?:[w']*w)?", shape):
        start, end = word.span()
        yield tokenise(text[start:end])[0], start, end
