"""Raises an alert on a reliable worsening, and keeps it true to the person's answers."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from lowtide.change.worsening import Total, baseline, judge
from lowtide.config import Study
from lowtide.config.instruments import plain_name
from lowtide.events.alerts import DatedTotal, WorseningAlert, WorseningEvidence, alert_id
from lowtide.events.inputs import DAY_MS, Label, LabelRemoved, milliseconds, moment
from lowtide.results.scales import Scale, Scales
from lowtide.store.alerts import ParticipantAlerts
from lowtide.store.reviews import Change, Update

from .answer_dates import AnswerDates

MODEL = "reliable_change"


class _Verdict(NamedTuple):
    answer: Total
    recent: Sequence[Total]
    is_worse: bool


class WorseningRules:
    """Applies a study's settings. `arrived` is when Kafka got the event, in Unix milliseconds."""

    def __init__(self, study: Study) -> None:
        self.series = Scales(study).series
        self._is_on = study.worsening.enabled
        self._past_after_ms = study.urgent.past_after_days * DAY_MS

    def check(
        self,
        alerts: ParticipantAlerts,
        event: Label | LabelRemoved,
        before: dict[Scale, list[Total]],
        after: dict[Scale, list[Total]],
        arrived: int,
        dates: AnswerDates,
    ) -> None:
        """Act on the difference that one event has made to a person's `series`.

        A worsening that was there before raises nothing, so neither does a repeat, an upgrade or
        a change of settings.
        """
        for scale in sorted(before.keys() | after.keys()):
            if (old := before.get(scale, [])) != (new := after.get(scale, [])):
                self._check_scale(alerts, event, scale, old, new, arrived, dates)

    def _check_scale(
        self,
        alerts: ParticipantAlerts,
        event: Label | LabelRemoved,
        scale: Scale,
        before: list[Total],
        after: list[Total],
        arrived: int,
        dates: AnswerDates,
    ) -> None:
        own = replaced = milliseconds(event.time)
        if isinstance(event, Label) and event.corrects is not None:
            # Its removal comes next, and meanwhile it must not count as an answer of its own.
            replaced = milliseconds(event.corrects)
            after = [each for each in after if each[0] == own or each[0] != replaced]
        old, new = _verdicts(scale, before), _verdicts(scale, after)
        change: Change = "corrected" if replaced in old else "joined"
        change = "removed" if isinstance(event, LabelRemoved) else change
        latest = {
            milliseconds(alert.time): alert
            for alert in sorted(alerts.on_worsenings(), key=lambda alert: alert.episode)
            if plain_name(alert.evidence.instrument) == plain_name(scale.name)
        }
        # An alert follows its answer to another date, unless it must now page someone.
        moved = latest.get(replaced)
        if moved and own not in latest and (not moved.past or self._is_past(own, arrived)):
            latest[own] = latest.pop(replaced)
        for time in sorted(old.keys() | new.keys()):
            if (was := old.get(time)) == (now := new.get(time)):
                continue
            is_news = bool(now and now.is_worse and not (was and was.is_worse))
            if (alert := latest.get(time)) and not (is_news and _is_closed_undone(alerts, alert)):
                _revise(alerts, alert, scale, now, Update(arrived, change, scale.name, False))
            elif now and is_news and self._is_on:
                raised = self._alert(alerts, event.task, scale, now, arrived)
                alerts.add(dates.of_worsening(raised), arrived)

    def _is_past(self, time: int, arrived: int) -> bool:
        return arrived - time > self._past_after_ms

    def _alert(
        self, alerts: ParticipantAlerts, task: str, scale: Scale, verdict: _Verdict, arrived: int
    ) -> WorseningAlert:
        time, raised = verdict.answer[0], alerts.on_worsenings()
        cause, taken = (plain_name(scale.name), time), {alert.id for alert in raised}
        ids = (alert_id(alerts.participant, task, MODEL, *cause, again) for again in count())
        return WorseningAlert(
            id=next(each for each in ids if each not in taken),
            participant=alerts.participant,
            task=task,
            time=moment(time),
            score=_rise(verdict),
            model=MODEL,
            episode=1 + sum(alert.task == task for alert in raised),
            threshold=scale.points,
            past=self._is_past(time, arrived),
            evidence=_evidence(scale, verdict),
        )


def _verdicts(scale: Scale, totals: Sequence[Total]) -> dict[int, _Verdict]:
    return {each[0][0]: _Verdict(*each) for each in judge(totals, scale.points, scale.cutoff)}


def _is_closed_undone(alerts: ParticipantAlerts, alert: WorseningAlert) -> bool:
    """Tell whether staff closed it while it was undone, so that it cannot stand for a real one."""
    review = alerts.review(alert.id)
    is_closed = review.is_corrected and review.status != "open"
    return is_closed and review.decisions[-1].time >= review.updates[-1].time


def _revise(
    alerts: ParticipantAlerts,
    alert: WorseningAlert,
    scale: Scale,
    now: _Verdict | None,
    update: Update,
) -> None:
    """Show an alert's present answers, or why the ones that it shows are no worsening any more."""
    revised = replace(alert, time=moment(now.answer[0])) if now else alert
    if now and now.is_worse:
        evidence = _evidence(scale, now)
        revised = replace(revised, score=_rise(now), threshold=scale.points, evidence=evidence)
    else:
        revised = replace(revised, evidence=replace(alert.evidence, undone=_why_undone(now)))
    if revised == alert:
        return
    alerts.revise(revised)
    review, is_undone = alerts.review(alert.id), bool(revised.evidence.undone)
    if not (is_undone and review.is_corrected):
        is_higher = update.change == "corrected" and revised.score > alert.score
        updates = (*review.updates, replace(update, adds_risk=review.is_corrected or is_higher))
        alerts.save_review(alert.id, replace(review, updates=updates, is_corrected=is_undone))


def _why_undone(now: _Verdict | None) -> str:
    if now is None:
        return "The answer has been removed."
    if not now.recent:
        return "No recent answer is left to compare it with."
    return f"The total is now {now.answer[1]:g}, against a recent {baseline(now.recent):g}."


def _rise(verdict: _Verdict) -> float:
    return round(verdict.answer[1] - baseline(verdict.recent), 9)


def _evidence(scale: Scale, verdict: _Verdict) -> WorseningEvidence:
    *recent, answer = (DatedTotal(moment(t), n) for t, n in (*verdict.recent, verdict.answer))
    return WorseningEvidence(
        instrument=scale.name,
        answer=answer,
        recent=recent,
        baseline=baseline(verdict.recent),
        cutoff=scale.cutoff,
    )
