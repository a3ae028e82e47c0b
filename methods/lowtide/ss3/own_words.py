"""Which parts of a post are the writer's own words. Models of format 2 read no others.

Model files hold counts made under these rules, so changing them needs a new model format version.
"""

import html
import re

_QUOTATION_WORDS = 8
"""A shorter passage in quotation marks is mostly a title, a term or the writer's own phrase."""

# eRisk's entities are escaped twice, and some have a space in place of the ampersand.
_ENTITY = re.compile(r"&(?:amp;)*+(?:#?\w{1,31};)?| #\d{2,5};")
_QUOTATION = re.compile(r'["“«„](?<!\w.)(?!\s(?<!«\s))[^"“”«»„\n]*+["”»“]')
_ENDINGS = r"(?:com|org|net|edu|gov|io|(?:co|ac|nhs)\.uk)\b|[a-z]{2,4}/\w"

# Patterns come with two much quicker tests that most posts fail, and that they cannot match
# without: one character, and a short pattern.
_NOT_OWN = [
    (sign.lstrip("\\")[0], re.compile(sign), [*map(re.compile, patterns)])
    for sign, *patterns in (
        # A quoted line, but not a face such as >_< or Reddit's >!spoiler!<.
        (">", r"(?m)^[ \t'\\]*+>(?![._:<!]).*"),
        ("RT", r"(?s)\bRT:? @\w.*"),
        (r"\]\(", r"\]\([^()\s]*+(?:\([^()\s]*+\)[^()\s]*+)?\)"),
        ("://", r"(?i)(?:https?|ftp)://[^\s)\]>]*+"),
        (
            rf"\.(?:(?<=[wW]{{3}}\.)|(?=\w)(?i:{_ENDINGS}))",
            r"(?i)\bwww\.[^\s)\]>]*+",
            rf"(?i)(?<![\w@+-])(?<![\w@+-]\.)(?:[\w@+-]++\.)+?(?:{_ENDINGS})(?:[\w/?.][^\s)\]>]*+)?",
        ),
        ("@", r"@(?<!\w@)\w++"),
        ("#", r"#(?<!\w#)\w++(?:#\w++)*+"),
        ("/", r"(?<![\w/])/?[urUR]/[\w-]++"),
        (r"\[", r"\[(?:NAME|RELIGION|deleted|removed)\]"),
    )
]


def own_words(text: str) -> str:
    """The text with full stops over all that is not the writer's, and its entities as they read.

    Every character keeps its place. Full stops keep a bigram from reaching across what is left out,
    and apostrophes, which are no part of a term, fill up an entity.

    >>> own_words("@ann I cannot #sleep")
    '.... I cannot ......'
    """
    if ";" in text:
        text = _ENTITY.sub(_as_read, text)
    for character, sign, patterns in _NOT_OWN:
        if character in text and sign.search(text):
            for pattern in patterns:
                text = pattern.sub(_left_out, text)
    if '"' in text or "“" in text or "«" in text or "„" in text:
        text = _QUOTATION.sub(_left_out_if_long, text)
    return text


def _as_read(entity: re.Match[str]) -> str:
    written = entity[0]
    name = written[1:].replace("amp;", "")
    read = html.unescape(f"&{name}")
    if len(read) != 1:
        return f"&{name}".rjust(len(written))
    # A letter goes to the outer end of its word, so that the word's span takes in the entity.
    ends_word = entity.string[entity.start() - 1 : entity.start()].isalnum()
    return read.rjust(len(written), "'") if ends_word else read.ljust(len(written), "'")


def _left_out(passage: re.Match[str]) -> str:
    return "." * len(passage[0])


def _left_out_if_long(quotation: re.Match[str]) -> str:
    is_long = len(quotation[0].split()) >= _QUOTATION_WORDS
    return _left_out(quotation) if is_long else quotation[0]
