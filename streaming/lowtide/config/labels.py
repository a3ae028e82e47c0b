"""A study's tasks, questionnaires and cut-offs, and what a label says by them."""

from __future__ import annotations

import re
import time
from itertools import zip_longest
from math import ceil
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from lowtide.events.inputs import TASK_PATTERN, TASKS, Label, Task, milliseconds, moment
from lowtide.events.label_dates import is_future
from lowtide.events.legible import RefusedLabel

from .instruments import INSTRUMENTS, Instrument, Items, look_up, plain_name
from .wordings import Wordings

if TYPE_CHECKING:
    from lowtide.store.participants import StoredLabel


class LabelSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """What a study adds to the built-in tasks, questionnaires and cut-offs."""

    cutoffs: dict[str, float] = {}
    """The least score that is positive, by instrument."""
    tasks: tuple[str, ...] = ()
    instruments: dict[str, Instrument] = {}
    """The task of each is thereby declared."""
    due_days: dict[str, Annotated[int, Meta(ge=1, le=3660)]] = {}
    """After how many days each instrument is due again. Staff are shown who is overdue."""
    answers: dict[str, dict[str, int]] = {}
    """What the study's own wordings of answers count as, by instrument."""
    first_codes: dict[str, Annotated[int, Meta(ge=0, le=100)]] = {}
    """The code that the study's files give to the least answer, by instrument."""

    def __post_init__(self) -> None:
        for task in self.all_tasks:
            if not re.fullmatch(TASK_PATTERN, task):
                raise ValueError(
                    f"the task {task!r} must be up to 40 small letters, digits and underscores, "
                    "and begin with a letter"
                )
            if (first := self.task_named(task)) != task:
                raise ValueError(f"the task {task!r} is another spelling of {first!r}")
        for name in self.instruments:
            if look_up(INSTRUMENTS, name):
                raise ValueError(f"{name} is built in; set its cut-off under [labels.cutoffs]")
            if plain_name(name) in ("", "positive", "negative"):
                raise ValueError(f"{name!r} cannot be the name of an instrument")
        for table, names in (("answers", self.answers), ("due_days", self.due_days)):
            for name in names:
                if self.cutoff(name) is None:
                    raise ValueError(
                        f"[labels.{table}] names the instrument {name!r}, which the study lacks; "
                        f"it has {', '.join(self.all_cutoffs)}. Add yours under "
                        "[labels.instruments]"
                    )
        due = [*map(self.instrument_name, self.due_days)]
        if twice := [name for name in due if due.count(name) > 1]:
            raise ValueError(f"[labels.due_days] names {twice[0]} twice")
        for name in self.answers:
            self.wordings(name)
        for name in self.first_codes:
            if self.instrument(name) is None:
                known = ", ".join(self.all_instruments)
                raise ValueError(f"a first code is given for {name!r}, which is none of {known}")

    @property
    def all_instruments(self) -> dict[str, Instrument]:
        return INSTRUMENTS | self.instruments

    @property
    def all_tasks(self) -> tuple[Task, ...]:
        measured = (each.task for each in self.all_instruments.values())
        return tuple(dict.fromkeys((*TASKS, *measured, *self.tasks)))

    @property
    def all_cutoffs(self) -> dict[str, float]:
        return {name: each.cutoff for name, each in self.all_instruments.items()} | self.cutoffs

    def task_named(self, name: str, otherwise: str | None = None) -> Task:
        """Return the task that a person means by `name`, however they spell its case or hyphen."""
        for task in self.all_tasks:
            if plain_name(task) == plain_name(name):
                return task
        kinds = f"{otherwise} or task" if otherwise else "task"
        raise ValueError(
            f"There is no {kinds} {name!r}. The tasks are {', '.join(self.all_tasks)}."
        )

    def unknown_task(self, task: str) -> str | None:
        """Say how to declare a task, or return None if the study has it."""
        if task in self.all_tasks:
            return None
        return (
            f"The study has no task {task!r}, only {', '.join(self.all_tasks)}. If it is meant, "
            f'add tasks = ["{task}"] under [labels] in the study file.'
        )

    def instrument(self, name: str | None) -> Instrument | None:
        return look_up(self.all_instruments, name)

    def precedence(self, answer: StoredLabel) -> tuple[bool, int, str, int]:
        """Order one date's labels so that the last counts.

        That is one with no questionnaire, such as a diagnosis, or else the longest questionnaire.
        One of unknown length outranks only screeners as short as PHQ-4. Time comes last, since an
        export keeps no time of day, and must give the same.
        """
        known, name = self.instrument(answer.instrument), plain_name(answer.instrument or "")
        return not name, known.items if known else 5, name, answer.time

    def instrument_name(self, name: str) -> str:
        """Return the study's spelling of an instrument, or `name` if the study lacks it."""
        known = (*self.cutoffs, *self.all_instruments)
        return look_up({each: each for each in known}, name) or name

    def wordings(self, instrument: str) -> Wordings:
        """Return an instrument's answers in words, both the published ones and the study's."""
        found = Wordings(instrument, self.instrument(instrument))
        for name, answers in self.answers.items():
            if plain_name(name) == plain_name(instrument):
                for answer, value in answers.items():
                    found.add(answer, value)
        return found

    def with_words_read(self, label: RefusedLabel) -> RefusedLabel:
        """Fill in the items that were answered in known words."""
        wordings = self.wordings(label.instrument or "")
        pairs = zip_longest(label.items or (), label.words)
        items = [wordings.value(words) if words else item for item, words in pairs]
        return replace(label, items=items or None, words=())

    def cutoff(self, instrument: str) -> float | None:
        return look_up(self.all_cutoffs, instrument)

    def total(
        self, instrument: str | None, score: float | None, items: Items | None
    ) -> float | None:
        """Return the score that was given, or else that of the items if each has a valid answer."""
        if score is not None or not items:
            return score
        if (known := self.instrument(instrument)) is None:
            return None if None in items else float(sum(answer or 0 for answer in items))
        points = known.points(items)
        return float(sum(points)) if len(points) == known.items else None

    def impossibility(
        self, instrument: str | None, score: float | None, items: Items | None = None
    ) -> str | None:
        """Say why answers cannot be, or return None if they can."""
        known = self.instrument(instrument)
        return known.impossibility(instrument or "", score, items) if known else None

    def fault(self, label: Label, arrived: int) -> tuple[str, str] | None:
        """Return the code and reason with which the agents refuse a label, if they do."""
        answer = label.instrument, label.score, label.items
        if reason := self.unknown_task(label.task):
            return "unknown_task", reason
        if is_future(label, arrived):
            dated = label.date or moment(milliseconds(label.time)).date()
            return "bad_time", f"The label is dated {dated}, which is in the future."
        if label.positive is not None:
            return None
        if reason := self.impossibility(*answer):
            return "impossible_score", reason
        if self.total(*answer) is None:
            return "impossible_score", "An item was skipped, so the label needs its `score`."
        if self.cutoff(label.instrument or "") is not None:
            return None
        advice = "Add one to the study file's [labels.cutoffs], or send `positive`."
        return "unknown_instrument", f"There is no cut-off for {label.instrument!r}. {advice}"

    def is_positive(self, answer: StoredLabel) -> bool | None:
        """Return what a label says, or None for a score out of range or one with no cut-off."""
        if answer.positive is not None:
            return answer.positive
        # An earlier release stored totals with fractions, and those go on counting.
        if answer.score is None or self.impossibility(answer.instrument, ceil(answer.score)):
            return None
        cutoff = self.cutoff(answer.instrument or "")
        return None if cutoff is None else answer.score >= cutoff

    def verdict(self, participant: str, answer: StoredLabel) -> bool:
        """Return what a file's label says, or raise ValueError with why it says nothing."""
        name, score = answer.instrument, self.total(answer.instrument, answer.score, answer.items)
        if is_future(answer, time.time_ns() // 1_000_000):
            reason = "It is dated in the future."
        elif answer.positive is not None:
            return answer.positive
        elif impossible := self.impossibility(name, score, answer.items):
            reason = impossible
        elif score is None:
            reason = "An item was skipped, so it needs its `score`."
        elif (cutoff := self.cutoff(name or "")) is None:
            reason = (
                f"{name!r} has no cut-off; give it one under [labels.cutoffs] in the study file."
            )
        else:
            return score >= cutoff
        raise ValueError(f"The label of {participant!r} cannot be used. {reason}")
