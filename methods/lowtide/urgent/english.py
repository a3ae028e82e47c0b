"""Applies the English rules to folded posts, each rule only to the sentences with its cues."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate

import numpy as np

from lowtide.compiled import compiled
from lowtide.ss3.lookup import END, Ints, WordTable
from lowtide.urgent import context
from lowtide.urgent.rules import (
    FAREWELL,
    FAREWELL_SIGN_CUES,
    FAREWELL_SIGNS,
    MOST_GROUPS,
    RULES,
    Rule,
)
from lowtide.urgent.spelling import Span, respelled, typed_as, words_of

_CONTEXT = 90
"""How many characters on each side of a match bear on it."""
_NEAR = 300
"""How many characters may lie between a sentence and a neighbour that changes its sense."""

_WORD = re.compile(r"[^\s,]+|,")
_BATCH = 100  # posts at a time, so that their arrays stay in the processor's cache
_OUTER_STARS = re.compile(r"(?<![^ ,.\n])\*++|(?<!\*)\*++(?![^ ,.\n])")


class Cues:
    """Holds, for each typed word, a bit for each group of cues that it is in."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = [rule for rule in rules for _ in rule.cues]
        # A clause with fewer groups repeats its first.
        clauses = [(*c, *c[:1] * (MOST_GROUPS - len(c))) for rule in rules for c in rule.cues]
        typed = [[*map(typed_as, clause)] for clause in clauses]
        words = sorted({word for clause in typed for group in clause for word in group})
        numbers = {word: number for number, word in enumerate(words, 1)}
        self._words = WordTable({word.encode(): number for word, number in numbers.items()})
        bits = np.zeros((len(words) + 1, MOST_GROUPS, -(-len(clauses) // 64) * 64), np.bool_)
        for at, clause in enumerate(typed):
            for place, group in enumerate(clause):
                bits[[numbers[word] for word in group], place, at] = True
        self._bits = np.packbits(bits, axis=2, bitorder="little").view("<i8")

    def rules(self, folded: Sequence[str]) -> list[dict[int, list[Rule]]]:
        """For each folded post, its rules by the number of the sentence, both in order.

        Every full stop and line end closes a sentence, which may be empty.
        """
        words = self._words.read(_without_outer_stars(post).encode() for post in folded)
        found: list[dict[int, list[Rule]]] = [{} for _ in folded]
        for post, sentence, clause in _cued(words, self._bits).tolist():
            rules = found[post].setdefault(sentence, [])
            if not rules or rules[-1] is not self._rules[clause]:
                rules.append(self._rules[clause])
        return found


@compiled
def _cued(words: Ints, bits: Ints) -> Ints:
    """Return a row with the post, the sentence and the clause wherever a clause is met."""
    _, groups, width = bits.shape
    seen, found = np.zeros((groups, width), np.int64), np.empty((64, 3), np.int64)
    post = sentence = count = 0
    for word in words:
        if word >= 0:
            for group in range(groups):
                for part in range(width):
                    seen[group, part] |= bits[word, group, part]
            continue
        for part in range(width):
            met = -1
            for group in range(groups):
                met &= seen[group, part]
                seen[group, part] = 0
            for bit in range(64 if met else 0):
                if met >> bit & 1:
                    if count == len(found):
                        found = np.concatenate((found, found))
                    found[count, 0], found[count, 1] = post, sentence
                    found[count, 2], count = 64 * part + bit, count + 1
        post, sentence = (post + 1, 0) if word == END else (post, sentence + 1)
    return found[:count]


def _without_outer_stars(post: str) -> str:
    return _OUTER_STARS.sub("", post) if "*" in post else post


@cache
def _cues() -> Cues:
    """It is made at the first use, since that loads Numba."""
    return Cues([*RULES, FAREWELL])


_SIGN_CUES = typed_as(frozenset(FAREWELL_SIGN_CUES.split()))


def find_all(folded: Sequence[str]) -> Iterator[Iterator[Span]]:
    """Where the rules match in each post, in reading order, with one match to a sentence."""
    for first in range(0, len(folded), _BATCH):
        posts = folded[first : first + _BATCH]
        yield from map(_find, posts, _cues().rules(posts))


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
