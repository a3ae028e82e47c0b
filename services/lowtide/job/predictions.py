"""Stores predictions, and alerts with evidence on a positive one by a model that beats chance."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from lowtide.change.findings import window_findings
from lowtide.change.glossary import label
from lowtide.events import topics
from lowtide.events.alerts import BehaviorAlert, BehaviorEvidence, Validation, alert_id
from lowtide.events.decoding import encode
from lowtide.events.inputs import Task
from lowtide.events.outputs import score_key
from lowtide.relevance import Cohort, Prediction
from lowtide.relevance.cohort import eligible
from lowtide.relevance.rules import RuleMiner
from lowtide.relevance.trends import trend
from lowtide.store import Commit, Outgoing, Partition
from lowtide.store.alerts import raise_alert
from lowtide.store.job import BEHAVIOR_HISTORY, BehaviorResult, DailyScore, JobState

from .context import Run
from .training import Training

_FEATURES_SHOWN = 10
_FEATURES_EXPLAINED = 5
_RULES_SHOWN = 5


@dataclass(frozen=True)
class PredictionRecorder:
    """Records one run's predictions for one task and model."""

    run: Run
    task: Task
    model: str
    validation: Validation
    explainer: Explainer

    def record(
        self, partition: Partition, cohort: Cohort, predictions: Sequence[Prediction]
    ) -> int:
        """Commit the predictions of one partition's people, and return how many alerted."""
        by_person = {prediction.participant: prediction for prediction in predictions}
        return self.run.update_job_state(
            partition, by_person, partial(self._update, cohort, by_person)
        )

    def _update(
        self,
        cohort: Cohort,
        predictions: Mapping[str, Prediction],
        commit: Commit,
        person: str,
        job_state: JobState,
    ) -> bool:
        name = f"{self.task}/{self.model}"
        before = job_state.outcomes.get(name)
        after = job_state.outcomes[name] = self._next(commit, before, predictions[person])
        BEHAVIOR_HISTORY.add(commit, person, self.task, self.model, after, self.run.started)
        score = after.message(person, self.task, self.model)
        is_new = before is None or score != before.message(person, self.task, self.model)
        # The topic's key has no room for a model, so it carries the study's first.
        if is_new and self.model == self.run.study.behavior.models[0]:
            key = score_key(person, "behavior", self.task)
            commit.publish(Outgoing(topics.SCORES, key, encode(score)))
        opens_episode = after.episodes > (before.episodes if before else 0)
        if opens_episode:
            alert = self._alert(cohort, predictions[person], after.episodes)
            raise_alert(commit, alert, self.run.started)
        return opens_episode

    def _next(
        self, commit: Commit, before: BehaviorResult | None, prediction: Prediction
    ) -> BehaviorResult:
        as_of, started = self.run.window.last_date, self.run.started
        episodes, in_episode, predicted = (
            (before.episodes, before.in_episode, before.predicted) if before else (0, False, None)
        )
        if kept := self._last_score(commit, prediction):
            scored = kept.as_of, kept.score, kept.positive
            return BehaviorResult(*scored, None, episodes, in_episode, predicted, kept.beats_chance)
        # A slower copy, or a look at the past, must not reopen an episode or close one.
        is_latest = not predicted or predicted <= (as_of, started)
        if prediction.positive is not None and is_latest:
            # No episode opens while alerts are held, so it alerts once the model beats chance.
            is_flagged = prediction.positive and (in_episode or self.validation.beats_chance)
            episodes += is_flagged and not in_episode
            in_episode, predicted = is_flagged, (as_of, started)
        reason, last_day = prediction.reason, self.run.last_days.get(prediction.participant)
        if reason and last_day and last_day < self.run.window.first_date:
            reason = f"They finished on {last_day}, before the days that have been scored."
        return BehaviorResult(
            as_of=as_of,
            score=prediction.score,
            positive=prediction.positive,
            reason=reason,
            episodes=episodes,
            in_episode=in_episode,
            predicted=predicted,
            beats_chance=self.validation.beats_chance,
        )

    def _last_score(self, commit: Commit, prediction: Prediction) -> DailyScore | None:
        """Return the score that someone who has finished keeps in place of `prediction`, if any.

        It is read from their history, where a later reason has never overwritten it.
        """
        if not (last_day := self.run.last_days.get(prediction.participant)):
            return None
        history = BEHAVIOR_HISTORY.of(commit, prediction.participant)
        scores = [each for each in history if (each.task, each.model) == (self.task, self.model)]
        # A window that ends after their last day has fewer of their days.
        kept = max(scores, key=lambda each: (each.as_of <= last_day, each.as_of), default=None)
        if not kept or prediction.score is None:
            return kept
        if self.run.is_final:
            return kept if self.run.window.last_date < kept.as_of <= last_day else None
        return kept if kept.as_of == last_day else None

    def _alert(self, cohort: Cohort, prediction: Prediction, episode: int) -> BehaviorAlert:
        as_of = self.run.window.last_date
        return BehaviorAlert(
            id=alert_id(prediction.participant, self.task, self.model, episode, as_of),
            participant=prediction.participant,
            task=self.task,
            time=self.run.end_of(as_of),
            score=prediction.score or 0,
            model=self.model,
            episode=episode,
            evidence=self.explainer.evidence(cohort, prediction),
            validation=self.validation,
        )


class Explainer:
    """Builds the evidence for a behaviour alert.

    Rules are mined only when an alert needs them, since that costs far more than a prediction.
    """

    def __init__(self, training: Training) -> None:
        self._training = training

    @cached_property
    def _miner(self) -> RuleMiner:
        return RuleMiner(self._training.cohort, self._training.labels, label)

    def evidence(self, cohort: Cohort, prediction: Prediction) -> BehaviorEvidence:
        person = prediction.participant
        votes = [vote for vote in prediction.votes if vote.positive][:_FEATURES_SHOWN]
        rules = self._miner.rules(cohort, person, votes[:_FEATURES_EXPLAINED]) if votes else []
        series = dict.fromkeys(
            [
                *((vote.column, vote.days) for vote in votes),
                *((each.column, None) for each in prediction.contributions),
            ]
        )
        trends = [trend(cohort, person, column, days) for column, days in series]
        columns = [column for column, _ in series]
        return BehaviorEvidence(
            first_date=cohort.dates[0].item(),
            last_date=cohort.dates[-1].item(),
            votes_cast=len(prediction.votes),
            votes=votes,
            rules=rules[:_RULES_SHOWN],
            contributions=prediction.contributions,
            trends=[each for each in trends if each.moves],
            findings=window_findings(cohort, person, self._others, columns),
        )

    @cached_property
    def _others(self) -> Cohort:
        """The people labelled negative."""
        cohort, labels = self._training.cohort, self._training.labels
        return cohort.only([person for person in eligible(cohort, labels) if not labels[person]])
