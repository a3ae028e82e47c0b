"""Cues only save time, so every wording of a rule must meet them."""

import random
from re import _parser

import pytest

from lowtide.urgent.rules import FAREWELL, MOST_GROUPS, RULES


def wording(parsed, chance):
    """Text that a pattern matches, but for what it asks of the text around."""
    text = ""
    for kind, value in parsed:
        if kind is _parser.LITERAL:
            text += chr(value)
        elif kind is _parser.BRANCH:
            text += wording(chance.choice(value[1]), chance)
        elif kind is _parser.IN:
            text += wording([chance.choice(value)], chance)
        elif kind in (_parser.RANGE, _parser.CATEGORY):
            text += "2"
        elif kind in (_parser.MAX_REPEAT, _parser.MIN_REPEAT):
            least, most, repeated = value
            times = chance.randint(least, min(most, least + 2))
            text += "".join(wording(repeated, chance) for _ in range(times))
        else:
            assert kind in (_parser.ASSERT, _parser.ASSERT_NOT, _parser.AT)
    return text


@pytest.mark.parametrize("number", range(len(RULES) + 1))
def test_each_wording_of_a_rule_meets_its_cues(number):
    rule, chance = [*RULES, FAREWELL][number], random.Random(0)
    assert max(map(len, rule.cues)) <= MOST_GROUPS
    parsed = _parser.parse(rule.pattern.pattern)
    for text in {wording(parsed, chance) for _ in range(len(rule.pattern.pattern) // 2 + 200)}:
        assert any(all(group & {*text.split()} for group in clause) for clause in rule.cues), text
