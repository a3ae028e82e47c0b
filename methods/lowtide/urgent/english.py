"""Applies the English rules to folded posts, each rule only to the sentences with its cues."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

import numpy as np

from lowtide.ss3.lookup import WordTable
from lowtide.urgent import context
from lowtide.urgent.rules import FAREWELL, FAREWELL_SIGN_CUES, FAREWELL_SIGNS, RULES, Rule
from lowtide.urgent.spelling import Span, respelled, typed_as, words_of

_CONTEXT = 90
"""How many characters on each side of a match bear on it."""
_NEAR = 300
"""How many characters may lie between a sentence and a neighbour that changes its sense."""

_WORD = re.compile(r"[^\s,]+|,")
_BATCH = 40  # posts at a time, so that their arrays stay in the processor's cache
_OUTER_STARS = re.compile(r"(?<![^ ,.])\*++|(?<!\*)\*++(?![^ ,.])")
_ONLY_WORDS = bytes.maketrans(b".,", b"  ")
_FIRST_CUES, _FURTHER_CUES = 0, 1


class Cues:
    """Holds, for each typed word, a bit for each rule that has it as a cue or a further cue."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        typed = [(typed_as(rule.cues), typed_as(rule.further_cues)) for rule in rules]
        words = sorted({word for both in typed for some in both for word in some})
        numbers = {word: number for number, word in enumerate(words, 1)}
        self._words = WordTable({word.encode(): number for word, number in numbers.items()})
        bits = np.zeros((len(words) + 1, 2, -(-len(rules) // 64) * 64), np.bool_)
        for at, (cues, further) in enumerate(typed):
            bits[[numbers[word] for word in cues], _FIRST_CUES, at] = True
            bits[[numbers[word] for word in further or cues], _FURTHER_CUES, at] = True
        self._bits = np.packbits(bits, axis=2).view(np.uint64)

    def rules(self, folded: Sequence[str]) -> list[dict[int, list[Rule]]]:
        """For each folded post, its rules by the number of the sentence, both in order.

        Every full stop and line end closes a sentence, which may be empty.
        """
        posts = [_without_outer_stars(post.replace("\n", ".")).encode() + b"." for post in folded]
        line = b"".join(posts)
        (stops,) = (np.frombuffer(line, np.uint8) == ord(".")).nonzero()
        numbers, starts = self._words.read(line.translate(_ONLY_WORDS))
        (cues,) = (numbers > 0).nonzero()
        bits = np.zeros((len(stops), *self._bits.shape[1:]), np.uint64)
        np.bitwise_or.at(bits, stops.searchsorted(starts[cues]), self._bits[numbers[cues]])
        both = (bits[:, _FIRST_CUES] & bits[:, _FURTHER_CUES]).view(np.uint8)
        (places,) = np.unpackbits(both).view(np.bool_).nonzero()
        sentences, rules = np.divmod(places, 8 * both.shape[1])

        firsts = stops.searchsorted([0, *accumulate(map(len, posts))])
        owners = firsts.searchsorted(sentences, "right") - 1
        found: list[dict[int, list[Rule]]] = [{} for _ in posts]
        within = sentences - firsts[owners]
        for post, at, rule in zip(owners.tolist(), within.tolist(), rules.tolist(), strict=True):
            found[post].setdefault(at, []).append(self._rules[rule])
        return found


def _without_outer_stars(post: str) -> str:
    return _OUTER_STARS.sub("", post) if "*" in post else post


_CUES = Cues([*RULES, FAREWELL])
_SIGN_CUES = typed_as(frozenset(FAREWELL_SIGN_CUES.split()))


def find_all(folded: Sequence[str]) -> Iterator[Iterator[Span]]:
    """Where the rules match in each post, in reading order, with one match to a sentence."""
    for first in range(0, len(folded), _BATCH):
        posts = folded[first : first + _BATCH]
        yield from map(_find, posts, _CUES.rules(posts))


def _find(post: str, cued: Mapping[int, list[Rule]]) -> Iterator[Span]:
    if not cued:
        return
    sentences = post.replace("\n", ".").split(".")
    lengths = [0, *accumulate(map(len, sentences))]
    for number, rules in cued.items():
        sentence, start = sentences[number], lengths[number] + number
        words = words_of(sentence)
        near = post[max(0, start - _NEAR) : start + len(sentence) + _NEAR]
        if match := _statement(respelled(words), rules, near, post):
            first, last = _as_typed(match, sentence, words)
            yield start + first, start + last


def _statement(line: str, rules: Iterable[Rule], near: str, post: str) -> re.Match[str] | None:
    for rule in rules:
        for match in rule.pattern.finditer(line):
            if _is_meant(match, rule.names_writer):
                if _neighbours_agree(rule, match, near, post):
                    return match
                break
    return None


def _neighbours_agree(rule: Rule, match: re.Match[str], near: str, post: str) -> bool:
    if rule is FAREWELL:
        # A sign counts only if it is not the farewell itself.
        others = respelled(words_of(near.replace(".", ","))).replace(match[0], " ")
        return bool(FAREWELL_SIGNS.search(others)) and not _SIGN_CUES.isdisjoint(
            words_of(post.replace(".", ","))
        )
    return not (rule.unless and rule.unless.search(near))


def _is_meant(match: re.Match[str], names_writer: bool) -> bool:
    line, (start, end) = match.string, match.span()
    before = line[line.find(" ", max(0, start - _CONTEXT)) : start + 1]
    after = line[end : end + _CONTEXT]
    return (
        (names_writer or context.is_about_writer(before, match[0]))
        and not context.is_denied(before)
        and not context.is_reported(before + match[0][1:3] * match[0].startswith(" i "))
        and not context.is_figurative(before, match[0], after)
    )


def _as_typed(match: re.Match[str], sentence: str, words: list[str]) -> Span:
    """Where a match in the respelled sentence lies in the sentence."""
    spans = [word.span() for word in _WORD.finditer(sentence)]

    def words_until(offset: int) -> int:
        """How many typed words it takes to spell the line up to an offset."""
        return bisect_left(range(len(words)), offset, key=lambda n: len(respelled(words[:n])) - 1)

    first = min(words_until(match.start()), len(words) - 1)
    return spans[first][0], spans[max(first, words_until(match.end()) - 1)][1]
