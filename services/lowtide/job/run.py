"""One run of the job."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from functools import partial

from lowtide.config import Study
from lowtide.events.alerts import Validation
from lowtide.relevance.models import MODELS
from lowtide.results.validation import record_test
from lowtide.store import Store
from lowtide.wording import counted

from .changes import run_change_alerts
from .cohort_policy import run_cohort_policies
from .evidence import Explainer
from .finished_days import sensed_people
from .predictions import PredictionRecorder
from .training import gather
from .validation import validate
from .waiting import check_scorable
from .window import Window, batched

_PEOPLE_AT_ONCE = 500


@dataclass
class Summary:
    as_of: date
    scored: int = 0
    unscored: int = 0
    alerts: int = 0
    held_back: int = 0
    """How many predictions are positive by a model that may not alert."""
    validations: dict[str, Validation] = field(default_factory=dict)
    """By `task/model`."""
    changes: int = 0
    """How many change alerts it raised. They are not among `alerts`."""


def run_once(
    store: Store,
    study: Study,
    as_of: date,
    beat: Callable[[], None] = lambda: None,
    *,
    complete_until: date | None = None,
) -> Summary:
    """Score everyone on the window that ends on `as_of`. Any number of copies may run at once.

    It also looks for changes in everyone's finished days up to `as_of`. If no more data will come,
    give `complete_until`: it then looks up to that date, and waits for no device.

    Scores and alerts go to the outbox, from which the workers publish them. It reads only
    Redis, so call it once the workers have caught up. It raises ValueError, and scores nobody,
    during a rebuild, if work has stopped or if Redis may evict.
    """
    store.check_eviction()
    check_scorable(store, study)
    window, summary, started = Window(study, as_of), Summary(as_of), store.now_ms()
    summary.alerts = run_cohort_policies(store, study.detectors(), as_of, started)
    until, is_complete = complete_until or as_of, complete_until is not None
    sensed = sensed_people(store, study, until, is_complete=is_complete)
    watched = list(sensed) if study.change.enabled else []
    look_for_changes = partial(run_change_alerts, store, study, watched, window, started, beat)
    try:
        _score_everyone(store, study, window, started, summary, beat)
    except (ValueError, OSError):
        look_for_changes()  # An unusable reference cohort must not stop alerts that need no model.
        raise
    summary.changes = look_for_changes()
    store.record_job_run()
    return summary


def _score_everyone(
    store: Store,
    study: Study,
    window: Window,
    started: int,
    summary: Summary,
    beat: Callable[[], None],
) -> None:
    rosters = {partition: partition.roster() for partition in store}
    models, names = [], dict.fromkeys(study.behavior.models)
    trainings = gather(rosters, study, window)
    tested = len(names) * max(sum(bool(each.own_labels) for each in trainings), 1)
    for training in trainings:
        explainer = Explainer(training)
        for model in names:
            classifier = MODELS[model](training.cohort, training.labels)
            validation = validate(store, model, training, classifier, study.behavior, tested, beat)
            summary.validations[name := f"{training.task}/{model}"] = validation
            record_test(store, name, training.own_labels, window.last_date)
            recorder = PredictionRecorder(
                store.prefix,
                study,
                window.last_date,
                training.task,
                model,
                validation,
                explainer,
                started,
            )
            models.append((classifier, recorder))
            beat()
    for partition, roster in rosters.items():
        for people in batched(roster, _PEOPLE_AT_ONCE):
            cohort = window.read({partition: people})
            for classifier, recorder in models:
                predictions = classifier.predict(cohort)
                summary.alerts += recorder.record(partition, cohort, predictions)
                summary.scored += sum(each.score is not None for each in predictions)
                summary.unscored += sum(each.score is None for each in predictions)
                if not recorder.validation.beats_chance:
                    summary.held_back += sum(bool(each.positive) for each in predictions)
                beat()


def describe_run(summary: Summary) -> str:
    held = f", {summary.held_back:,} flagged with alerts held" if summary.held_back else ""
    lines = [
        f"Behaviour up to {summary.as_of}: {counted(summary.scored, 'score')}, "
        f"{summary.unscored:,} left with a reason, {counted(summary.alerts, 'new alert')}{held}."
    ]
    lines += [f"  {name}: {v.summary}" for name, v in summary.validations.items() if v.cohort_size]
    if summary.changes:
        lines.append(f"Changes in daily life: {counted(summary.changes, 'new alert')}.")
    return "\n".join(lines)
