"""What each model has learnt, and how it has performed in this study."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from lowtide.config.text_scorers import STARTER
from lowtide.events.alerts import Validation
from lowtide.events.inputs import TASKS, Task
from lowtide.results.before_worsening import AlertsBefore
from lowtide.results.validation import TestedOn, latest_labels, read_test, sensor_messages
from lowtide.ss3.model import Model
from lowtide.ss3.policies import Detector
from lowtide.store.inbox import Inbox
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
    alerts_before: list[AlertsBefore]


def models(view: StudyView) -> Models:
    now, validations = view.store.now_ms(), view.validations()
    # A verdict rests on everyone's labels. They are counted only for writers who are shown.
    rosters = {partition: partition.roster() for partition in view.store.whole}
    labels = defaultdict(dict, latest_labels(rosters, view.study, now))
    reviewed = _reviewed(Inbox(view.store).counts())
    messages = sensor_messages(view.store)
    dated = {
        name: Dated(tested_on, tested_on.changes(labels[name.rpartition("/")[0]], messages))
        for name in validations
        if (tested_on := read_test(view.store, name))
    }
    text, before = list(_text_models(view, reviewed, labels)), view.alerts_before()
    return Models(text, validations, reviewed, dated, now, before)


def _text_models(
    view: StudyView, reviewed: list[Reviewed], labels: Mapping[Task, dict[str, bool]]
) -> Iterator[TextModelView]:
    posts, unread, writers = Counter[str](), Counter[str](), set()
    for partition in view.store:
        for person, text_state in TEXT_STATE.everyones(partition):
            for name, reading in text_state.readings.items():
                writers.add(person)
                posts[name] += reading.posts
                unread[name] += reading.is_unread
    by_task = {each.task: each for each in reviewed if each.kind == "text"}
    for task, detector in view.detectors.items():
        seen, settings = by_task.get(task, Reviewed("text", task, Counter())), detector.settings
        rate = AlertRate(
            posts[task],
            seen.by_status.total(),
            seen.decided,
            seen.by_status["dismissed"],
            settings.false_alerts_per_10000_posts if settings.policy == "sequential" else None,
            unread[task],
        )
        alerted, known = Inbox(view.store).alerted("text", task), labels[task]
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
