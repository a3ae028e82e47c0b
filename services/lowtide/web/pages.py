"""Renders templates. Everything that a user wrote is escaped."""

from __future__ import annotations

from datetime import datetime
from math import isnan
from secrets import token_urlsafe

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context

from lowtide.admin.accounts import whom_it_sees
from lowtide.admin.groups import groups_version
from lowtide.change import glossary
from lowtide.events.alerts import ALERT_KINDS, Answers, DatedTotal
from lowtide.events.consent import SOURCES, consented
from lowtide.results.before_worsening import DAYS_BEFORE
from lowtide.ss3.explanation import stretches
from lowtide.store.groups import group_key
from lowtide.store.reviews import ACTIONS, STATUSES
from lowtide.wording import NOTICE, SILENT_HOURS, counted, printable, task_name
from lowtide.wording.alerts import (
    INSEPARABLE,
    INSEPARABLE_TASKS,
    alert_date,
    behavior_verdict,
    clock,
    details,
    headline,
    in_local_time,
    long_date,
    source,
    trust,
    validation_sentence,
)

from .views.alerts import marked_sentences
from .views.charts import capitalised
from .views.links import SERVICES, STATES, state_of


@pass_context
def _when(context: Context, time: int | datetime) -> str:
    return clock(context["view"].local(time))


@pass_context
def _answered(context: Context, answer: Answers | DatedTotal) -> str:
    local = context["view"].local(answer.time)
    if not (answer.date and answer.has_time):
        return str(answer.date or "Undated")
    return f"{answer.date}{' in their zone, at' * (local.date() != answer.date)} {local:%H:%M %Z}"


def _figure(value: float | None) -> str:
    if value is None or isnan(value):
        return "\N{EN DASH}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _score_name(order: str) -> str:
    task, _, model = order.partition("/")
    return f"Behaviour: {task_name(task)} ({model})" if model else f"Text: {task_name(task)}"


_loader = ChoiceLoader([PackageLoader("lowtide.web", each) for each in ("templates", "static")])
_templates = Environment(
    loader=_loader,
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {
    "random_token": token_urlsafe,
    "stretches": stretches,
    "marked_sentences": marked_sentences,
    "SERVICES": SERVICES,
    "LINK_STATES": STATES,
    "SOURCES": SOURCES,
    "consented": consented,
    "ACTIONS": ACTIONS,
    "NOTICE": NOTICE,
    "INSEPARABLE": INSEPARABLE,
    "INSEPARABLE_TASKS": INSEPARABLE_TASKS,
    "STATUSES": STATUSES,
    "SILENT_HOURS": SILENT_HOURS,
    "KINDS": ALERT_KINDS,
    "DAYS_BEFORE": DAYS_BEFORE,
}
_templates.filters |= {
    "when": _when,
    "answered": _answered,
    "group_key": group_key,
    "groups_version": groups_version,
    "whom_it_sees": whom_it_sees,
    "long_date": long_date,
    "link_state": state_of,
    "figure": _figure,
    "counted": counted,
    "printable": printable,
    "headline": headline,
    "details": details,
    "source": source,
    "behavior_verdict": behavior_verdict,
    "in_local_time": in_local_time,
    "alert_date": alert_date,
    "clock": clock,
    "task_name": task_name,
    "score_name": _score_name,
    "trust": trust,
    "validation_sentence": validation_sentence,
    "capitalised": capitalised,
    "label": glossary.label,
    "meaning": glossary.meaning,
}


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)


def template_sources() -> list[str]:
    return [_loader.get_source(_templates, name)[0] for name in _templates.list_templates(["html"])]
