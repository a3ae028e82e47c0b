"""What each model has learnt, and how it has performed in this study."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from lowtide.admin.audit import everyone
from lowtide.config.text_scorers import STARTER
from lowtide.events.alerts import Validation
from lowtide.events.inputs import TASKS, Task
from lowtide.results.before_worsening import AlertsBefore, alerts_before
from lowtide.results.tally import Read, Tally
from lowtide.results.validation import TestedOn, read_test, sensor_messages
from lowtide.ss3.model import Model
from lowtide.ss3.policies import Detector
from lowtide.store.inbox import Inbox
from lowtide.store.reviews import AlertIndex

from .study import StudyView

_TERMS_SHOWN = 20
_OLDEST_S = 180


@dataclass(frozen=True)
class AlertRate:
    """How often a text task has alerted, and what staff made of it."""

    posts: int
    alerts: int
    decided: int
    dismissed: int
    budget: float | None
    """False alerts per 10,000 posts, if the policy has a budget."""
    unread: int
    """How many writers the model cannot read."""

    def per_10000(self, alerts: int) -> float:
        return 10_000 * alerts / self.posts

    def is_over(self, false_alerts: int) -> bool:
        return self.budget is not None and self.per_10000(false_alerts) > self.budget


@dataclass(frozen=True)
class TextModelView:
    task: str
    detector: Detector
    is_starter: bool
    terms: list[tuple[str, float]]
    rate: AlertRate
    against_labels: Counter[tuple[bool, bool]]
    """Labelled people who have posted, by (labelled positive, ever had an alert on their posts)."""


@dataclass(frozen=True)
class Reviewed:
    kind: str
    task: str
    by_status: Counter[str]

    @property
    def confirmed(self) -> int:
        return self.by_status["acknowledged"] + self.by_status["escalated"]

    @property
    def decided(self) -> int:
        return self.confirmed + self.by_status["dismissed"]


@dataclass(frozen=True)
class Dated:
    """When a validation was made, and what has changed since."""

    tested_on: TestedOn
    changes: list[str]


@dataclass(frozen=True)
class Models:
    text: list[TextModelView]
    """Empty in a study that has no posts."""
    validations: dict[str, Validation]
    """By `task/model`."""
    reviewed: list[Reviewed]
    dated: dict[str, Dated]
    """By `task/model`. An earlier release dated none."""
    unlabelled: set[str]
    """Each `task/model` that has no label to learn from, here or in an earlier study."""
    counted_at: int
    alerts_before: list[AlertsBefore]


def models(view: StudyView) -> Models:
    """Count the people whom the view holds. A verdict rests on everyone's labels all the same."""
    validations, tally = view.validations(), view.tallies.no_older_than(_OLDEST_S)
    shown = {*everyone(view.store)}
    answers = view.answers.everyones()
    labels: defaultdict[str, dict[str, bool]] = defaultdict(dict)
    for person, judged in answers.items():
        for task, positive in judged.verdicts.items():
            labels[task][person] = positive
    reviewed = _reviewed(Inbox(view.store).counts())
    messages = sensor_messages(view.store)
    dated = {
        name: Dated(tested_on, tested_on.changes(labels[name.rpartition("/")[0]], messages))
        for name in validations
        if (tested_on := read_test(view.store, name))
    }
    unlabelled = {
        name
        for name, each in validations.items()
        if not (labels[name.rpartition("/")[0]] or each.reference_size)
    }
    writers = {person: tally.writers[person] for person in shown & tally.writers.keys()}
    text = list(_text_models(view, reviewed, labels, writers, tally)) if writers else []
    theirs = {person: answers[person] for person in shown & answers.keys()}
    before = alerts_before(tally, theirs, with_text=bool(text))
    return Models(text, validations, reviewed, dated, unlabelled, tally.time, before)


def _text_models(
    view: StudyView,
    reviewed: list[Reviewed],
    labels: Mapping[Task, dict[str, bool]],
    writers: Mapping[str, Mapping[str, Read]],
    tally: Tally,
) -> Iterator[TextModelView]:
    by_task = {each.task: each for each in reviewed if each.kind == "text"}
    for task, detector in view.detectors.items():
        seen, settings = by_task.get(task, Reviewed("text", task, Counter())), detector.settings
        readings = [own[task] for own in writers.values() if task in own]
        rate = AlertRate(
            sum(each.posts for each in readings),
            seen.by_status.total(),
            seen.decided,
            seen.by_status["dismissed"],
            settings.false_alerts_per_10000_posts if settings.policy == "sequential" else None,
            sum(each.is_unread for each in readings),
        )
        alerted, known = tally.alerts.get(("text", task), {}), labels[task]
        against = Counter((known[each], each in alerted) for each in known.keys() & writers)
        is_starter = settings.model == STARTER
        yield TextModelView(task, detector, is_starter, _top_terms(detector.model), rate, against)


@lru_cache(maxsize=2 * len(TASKS))
def _top_terms(model: Model) -> list[tuple[str, float]]:
    return model.top_terms(model.sides()[0], _TERMS_SHOWN)


def _reviewed(counts: Counter[AlertIndex]) -> list[Reviewed]:
    grouped: dict[tuple[str, str], Counter[str]] = {}
    for index, count in (+counts).items():
        grouped.setdefault((index.kind, index.task), Counter())[index.status] = count
    return [Reviewed(*names, grouped[names]) for names in sorted(grouped)]
