"""Stores predictions, and alerts when one turns positive."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from lowtide.agents.batch import raise_alert
from lowtide.client.results import behavior_score
from lowtide.config import Study
from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.events.inputs import Task
from lowtide.events.outputs import BehaviorAlert, BehaviorEvidence, Validation, alert_id, score_key
from lowtide.relevance import Prediction
from lowtide.store import Commit, Outgoing, Partition
from lowtide.store.records import Judgements, Outcome

from .judging import judge
from .window import Window

MODEL = "relevance"
_VOTES_SHOWN = 10


@dataclass(frozen=True)
class Recorder:
    """Records one run's predictions for one task."""

    prefix: str
    study: Study
    window: Window
    task: Task
    cohort_size: int
    started: int

    def record(self, partition: Partition, predictions: Sequence[Prediction]) -> int:
        """Commit the predictions of one partition's people, and return how many alerted."""
        by_person = {prediction.participant: prediction for prediction in predictions}
        return judge(
            partition,
            by_person,
            lambda commit, person, record: self._update(
                partition, commit, record, by_person[person]
            ),
        )

    def _update(
        self, partition: Partition, commit: Commit, record: Judgements, prediction: Prediction
    ) -> bool:
        person, name = prediction.participant, f"{self.task}/{MODEL}"
        before = record.outcomes.get(name)
        after = record.outcomes[name] = self._next(before, prediction)
        score = behavior_score(person, self.task, MODEL, after)
        if before is None or score != behavior_score(person, self.task, MODEL, before):
            key = score_key(person, "behavior", self.task)
            commit.publish(Outgoing(topics.SCORES, key, encode(score)))
        opens_episode = after.episodes > (before.episodes if before else 0)
        if opens_episode:
            alert = self._alert(prediction, after.episodes)
            raise_alert(partition, commit, alert, self.prefix, self.started)
        return opens_episode

    def _next(self, before: Outcome | None, prediction: Prediction) -> Outcome:
        episodes, in_episode, predicted = (
            (before.episodes, before.in_episode, before.predicted) if before else (0, False, None)
        )
        as_of = self.window.last_date
        # A slower copy, or a look at the past, must not reopen an episode or close one.
        if prediction.positive is not None and (
            not predicted or predicted <= (as_of, self.started)
        ):
            episodes += prediction.positive and not in_episode
            in_episode, predicted = prediction.positive, (as_of, self.started)
        return Outcome(
            as_of=as_of,
            score=prediction.score,
            positive=prediction.positive,
            reason=prediction.reason,
            episodes=episodes,
            in_episode=in_episode,
            predicted=predicted,
        )

    def _alert(self, prediction: Prediction, episode: int) -> BehaviorAlert:
        window = self.window
        end = datetime.combine(
            window.last_date + timedelta(days=1), time(), ZoneInfo(self.study.timezone)
        )
        return BehaviorAlert(
            id=alert_id(prediction.participant, self.task, MODEL, episode),
            participant=prediction.participant,
            task=self.task,
            time=end.astimezone(UTC),
            score=prediction.score or 0,
            model=MODEL,
            episode=episode,
            evidence=BehaviorEvidence(
                first_date=window.first_date,
                last_date=window.last_date,
                votes_cast=len(prediction.votes),
                votes=[vote for vote in prediction.votes if vote.positive][:_VOTES_SHOWN],
            ),
            validation=Validation(
                cohort_size=self.cohort_size,
                summary=(
                    f"This model learnt from {self.cohort_size} labelled people. Its accuracy on "
                    "them has not been measured, and may be no better than chance."
                ),
            ),
        )
