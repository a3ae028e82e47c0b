"""Stores predictions, and alerts when one is positive by a model that beats chance."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial

from lowtide.alerts.raising import raise_alert
from lowtide.config import Study
from lowtide.events import topics
from lowtide.events.alerts import BehaviorAlert, Validation, alert_id
from lowtide.events.decoding import encode
from lowtide.events.inputs import Task
from lowtide.events.outputs import score_key
from lowtide.relevance import Cohort, Prediction
from lowtide.results.messages import behavior_score
from lowtide.store import Commit, Outgoing, Partition
from lowtide.store.behavior_history import save_daily_score
from lowtide.store.participant_state import BehaviorResult, JobState

from .evidence import Explainer
from .state import update_job_state
from .window import end_of


@dataclass(frozen=True)
class PredictionRecorder:
    """Records one run's predictions for one task and model."""

    prefix: str
    study: Study
    as_of: date
    task: Task
    model: str
    validation: Validation
    explainer: Explainer
    started: int

    def record(
        self, partition: Partition, cohort: Cohort, predictions: Sequence[Prediction]
    ) -> int:
        """Commit the predictions of one partition's people, and return how many alerted."""
        by_person = {prediction.participant: prediction for prediction in predictions}
        return update_job_state(
            partition, by_person, partial(self._update, partition, cohort, by_person)
        )

    def _update(
        self,
        partition: Partition,
        cohort: Cohort,
        predictions: Mapping[str, Prediction],
        commit: Commit,
        person: str,
        job_state: JobState,
    ) -> bool:
        name = f"{self.task}/{self.model}"
        before = job_state.outcomes.get(name)
        after = job_state.outcomes[name] = self._next(before, predictions[person])
        save_daily_score(partition, commit, person, self.task, self.model, after)
        score = behavior_score(person, self.task, self.model, after)
        is_new = before is None or score != behavior_score(person, self.task, self.model, before)
        # The topic's key has no room for a model, so it carries the study's first.
        if is_new and self.model == self.study.behavior.models[0]:
            key = score_key(person, "behavior", self.task)
            commit.publish(Outgoing(topics.SCORES, key, encode(score)))
        opens_episode = after.episodes > (before.episodes if before else 0)
        if opens_episode:
            alert = self._alert(cohort, predictions[person], after.episodes)
            raise_alert(partition, commit, alert, self.prefix, self.started)
        return opens_episode

    def _next(self, before: BehaviorResult | None, prediction: Prediction) -> BehaviorResult:
        episodes, in_episode, predicted = (
            (before.episodes, before.in_episode, before.predicted) if before else (0, False, None)
        )
        # A slower copy, or a look at the past, must not reopen an episode or close one.
        is_latest = not predicted or predicted <= (self.as_of, self.started)
        if prediction.positive is not None and is_latest:
            # No episode opens while alerts are held, so it alerts once the model beats chance.
            is_flagged = prediction.positive and (in_episode or self.validation.beats_chance)
            episodes += is_flagged and not in_episode
            in_episode, predicted = is_flagged, (self.as_of, self.started)
        return BehaviorResult(
            as_of=self.as_of,
            score=prediction.score,
            positive=prediction.positive,
            reason=prediction.reason,
            episodes=episodes,
            in_episode=in_episode,
            predicted=predicted,
            beats_chance=self.validation.beats_chance,
        )

    def _alert(self, cohort: Cohort, prediction: Prediction, episode: int) -> BehaviorAlert:
        return BehaviorAlert(
            id=alert_id(prediction.participant, self.task, self.model, episode, self.as_of),
            participant=prediction.participant,
            task=self.task,
            time=end_of(self.as_of, self.study.timezone),
            score=prediction.score or 0,
            model=self.model,
            episode=episode,
            evidence=self.explainer.evidence(cohort, prediction),
            validation=self.validation,
        )
