"""What each model has learnt, and how it has performed in this study."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import lru_cache

from lowtide.config.text_scorers import STARTER
from lowtide.events.alerts import Validation
from lowtide.events.inputs import TASKS
from lowtide.results.validation import TestedOn, read_test, sensor_messages
from lowtide.ss3.model import Model
from lowtide.ss3.policies import Detector
from lowtide.store.inbox import Inbox
from lowtide.store.participants import LABELS, label_that_counts
from lowtide.store.posts import TEXT_STATE
from lowtide.store.reviews import AlertIndex

from .study import StudyView

_TERMS_SHOWN = 20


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
    validations: dict[str, Validation]
    """By `task/model`."""
    reviewed: list[Reviewed]
    dated: dict[str, Dated]
    """By `task/model`. An earlier release dated none."""
    counted_at: int


def models(view: StudyView) -> Models:
    inbox = Inbox(view.store)
    reviewed = _reviewed(inbox.counts())
    labels, validations = _labels(view), view.validations()
    against, rates = _against_labels(view, inbox, labels), _rates(view, reviewed)
    text = [
        TextModelView(
            task,
            each,
            each.settings.model == STARTER,
            _top_terms(each.model),
            rates[task],
            against[task],
        )
        for task, each in view.detectors.items()
    ]
    messages = sensor_messages(view.store)
    dated = {
        name: Dated(tested_on, tested_on.changes(labels[name.rpartition("/")[0]], messages))
        for name in validations
        if (tested_on := read_test(view.store, name))
    }
    return Models(text, validations, reviewed, dated, view.store.now_ms())


def _rates(view: StudyView, reviewed: list[Reviewed]) -> dict[str, AlertRate]:
    posts, unread = Counter[str](), Counter[str]()
    for partition in view.store:
        for _, text_state in TEXT_STATE.everyones(partition):
            for name, reading in text_state.readings.items():
                posts[name] += reading.posts
                unread[name] += reading.is_unread
    by_task = {each.task: each for each in reviewed if each.kind == "text"}
    rates = {}
    for task, detector in view.detectors.items():
        seen, settings = by_task.get(task, Reviewed("text", task, Counter())), detector.settings
        rates[str(task)] = AlertRate(
            posts[task],
            seen.by_status.total(),
            seen.decided,
            seen.by_status["dismissed"],
            settings.false_alerts_per_10000_posts if settings.policy == "sequential" else None,
            unread[task],
        )
    return rates


@lru_cache(maxsize=2 * len(TASKS))
def _top_terms(model: Model) -> list[tuple[str, float]]:
    return model.top_terms(model.sides()[0], _TERMS_SHOWN)


def _reviewed(counts: Counter[AlertIndex]) -> list[Reviewed]:
    grouped: dict[tuple[str, str], Counter[str]] = {}
    for index, count in (+counts).items():
        grouped.setdefault((index.kind, index.task), Counter())[index.status] = count
    return [Reviewed(*names, grouped[names]) for names in sorted(grouped)]


def _labels(view: StudyView) -> defaultdict[str, dict[str, bool]]:
    """Return, by task, whether each labelled person is positive."""
    found: defaultdict[str, dict[str, bool]] = defaultdict(dict)
    now = view.store.now_ms()
    for partition in view.store:
        for person, labels in LABELS.everyones(partition):
            for task, answers in labels.answers.items():
                answer = label_that_counts(answers, now)
                if answer and (positive := view.study.labels.is_positive(answer)) is not None:
                    found[task][person] = positive
    return found


def _against_labels(
    view: StudyView, inbox: Inbox, labels: defaultdict[str, dict[str, bool]]
) -> dict[str, Counter[tuple[bool, bool]]]:
    # Every writer is in every task's ranking, so any one of them lists the writers.
    any_task = next(iter(view.detectors), "")
    writers = {
        person
        for partition in view.store
        for _, person in TEXT_STATE.leaders(partition, any_task, partition.participant_count())
    }
    counts: dict[str, Counter[tuple[bool, bool]]] = {}
    for task in view.detectors:
        alerted, known = inbox.alerted("text", task), labels[task]
        counts[task] = Counter((known[each], each in alerted) for each in known.keys() & writers)
    return counts
