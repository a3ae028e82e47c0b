"""Names the columns that are headed by an instrument's published English questions."""

from __future__ import annotations

import re
from collections.abc import Sequence

from lowtide.config.columns import IGNORED, naming_advice
from lowtide.config.labels import LabelSettings
from lowtide.config.wordings import is_worded

from ..files import InputFile
from ..tables import Layout
from ..tabular.cells import Ambiguous, plain
from ..tabular.delimited import Header, rows
from .item_columns import find_questionnaires, read_answer

# A few words of each item, since forms shorten the questions and put a grid's title before them.
_QUESTIONS = {
    "phq9": """little interest or pleasure, feeling down depressed, trouble (falling|staying),
        tired or having little energy, poor appetite or overeating, feeling bad about yourself,
        trouble concentrating, moving or speaking (so)? slowly, better off dead|hurting yourself""",
    "gad7": """feeling nervous anxious, able to stop or control worrying, worrying too much,
        trouble relaxing, being so restless, easily annoyed or irrita, feeling afraid as if""",
    "cesd": """bothered by things that usually, did not feel like eating, shake off the blues,
        as good as other people, trouble keeping my mind, i felt depressed,
        everything i did was an effort, hopeful about the future, life had been a failure,
        i felt fearful, my sleep was restless, i was happy, talked less than usual, i felt lonely,
        people were unfriendly, i enjoyed life, had crying spells, i felt sad, people dislike,
        could not get going""",
}
_PATTERNS = {
    prefix: [re.compile(each) for each in "".join(listed.split()).split(",")]
    for prefix, listed in _QUESTIONS.items()
}
_ANY = re.compile("|".join(each.pattern for listed in _PATTERNS.values() for each in listed))
_SELF_HARM = re.compile("betteroffdead|hurtingyourselfinsomeway")
_LAST_OF_PHQ8 = re.compile(r"phq8\D*0?8")
_DIFFICULTY = "difficult"
_GREATEST_CODE = 4
_SHORT_FORMS = {("phq9", 8): "phq8", ("phq9", 2): "phq2"}


def with_items_named(names: Sequence[str], questions: Sequence[str]) -> list[str]:
    """Return the `plain` names, with one such as phq91 for each column that asks a known question.

    Raises `Ambiguous` if most of an instrument's questions are there, but not all.
    """
    result, texts = list(names), [plain(each) for each in questions]
    if not any(map(_ANY.search, texts)):  # Each of every file's first lines comes here.
        return result
    named = {
        n for each in find_questionnaires(names) if each.instrument for n in each.items.values()
    }
    for prefix, patterns in _PATTERNS.items():
        asked = {
            at: number
            for at, text in enumerate(texts)
            for number, pattern in enumerate(patterns, 1)
            if names[at] != IGNORED and pattern.search(text)
        }
        every = {*range(1, len(patterns) + 1)}
        # Another scale may ask the same, as PCL-5 does of sleep, so prefer an unbroken run.
        runs = [at for at in asked if all(asked.get(at + n - 1) == n for n in every)]
        if len(runs) == 1:
            asked = {runs[0] + number - 1: number for number in every}
        is_whole = sorted(asked.values()) == sorted(every)
        if not is_whole and any(names[at] in named for at in asked):
            continue
        found = {*asked.values(), *(number for number in every if f"{prefix}{number}" in names)}
        form = prefix if found == every else _SHORT_FORMS.get((prefix, len(found)))
        if form and max(found) == len(found):
            for at, number in asked.items():
                result[at] = f"{form}{number}"
                if form == "phq8" and number == 8 and _DIFFICULTY in "".join(texts[at + 1 :][:1]):
                    result[at + 1] = IGNORED
        elif asked and 2 * len(found) > len(every):
            lacking = min(every - found)
            raise Ambiguous(
                f"it has most of the questions of {prefix.upper()}, but not item {lacking}; with "
                f"that column's title for TITLE, {naming_advice('TITLE', f'{prefix}_{lacking}')}"
            )
        elif any(_SELF_HARM.search(texts[at]) for at in asked):  # It may be urgent even alone.
            for at, number in asked.items():
                result[at] = f"{prefix}{number}"
    return result


def with_sample_named(questions: Sequence[str]) -> list[str]:
    """Name the PHQ-9 items of a survey that asks about self-harm, but is too short to ask all."""
    patterns, texts = _PATTERNS["phq9"], [*map(plain, questions)]
    if len(texts) >= len(patterns) or not any(map(_SELF_HARM.search, texts)):
        return list(questions)
    return [
        next((f"phq9_{n}" for n, each in enumerate(patterns, 1) if each.search(text)), question)
        for question, text in zip(questions, texts, strict=True)
    ]


def check_no_ninth(
    file: InputFile, header: Header, layout: Layout, settings: LabelSettings
) -> None:
    """Raise `Ambiguous` if the column after eight items of the PHQ is answered as they are.

    It may be item 9 in other words, and its urgent alerts would be lost.
    """
    found = [each for each in find_questionnaires(layout.names) if each.instrument]
    phqs = (each.items for each in found if each.instrument in ("PHQ-8", "PHQ-9"))
    eighth = next((items[8] for items in phqs if max(items, default=0) == 8), None)
    stated = (*header.names, *map(plain, layout.titles))
    if eighth is None or any(map(_LAST_OF_PHQ8.fullmatch, stated)):
        return
    at = layout.names.index(eighth) + 1
    name = "".join(layout.names[at : at + 1])
    read = {column.field for each in found for column in each.columns}
    if name in ("", IGNORED, *read) or _DIFFICULTY in name:
        return
    every, wordings = layout.reshape(rows(file.lines(), header)), settings.wordings("PHQ-9")
    pairs = [[*map(str.strip, cells[at - 1 : at + 1])] for _, cells, _ in every if cells[at:]]
    forms = {is_worded(before) for before, _ in pairs}
    alike = [
        isinstance(answer, int) and answer <= _GREATEST_CODE and is_worded(cell) in forms
        for _, cell in pairs
        if (answer := read_answer(cell, wordings)) is not None
    ]
    if alike and 2 * sum(alike) >= len(alike):
        title = layout.titles[at]
        ninth = "phq9_9" if eighth in ("phq88", "phq98") else f"{eighth[:-1]}9"
        raise Ambiguous(
            f"`{title}` follows eight items of the PHQ, and is answered as they are; if it is "
            f"item 9, on self-harm, {naming_advice(title, ninth)}. "
            f"If not, {naming_advice(title, '')}"
        )
