"""Makes a field map for a REDCap export from the usual names of its columns."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from lowtide.config.connectors import QuestionnaireFields, RedcapSettings
from lowtide.config.instruments import INSTRUMENTS

from ..tabular.cells import Ambiguous, plain
from .item_columns import Questionnaire, find_questionnaires, scored_items
from .redcap_records import TIMESTAMP

_PEOPLE = ("participant", "participantid")
_LABEL_DATES = ("date", "time", "timestamp")
_ANY_FORMS_DATES = (*_LABEL_DATES, "visitdate", "surveydate", "assessmentdate")


def guess_fields(settings: RedcapSettings, names: Sequence[str]) -> RedcapSettings | None:
    """Return `settings` with the built-in questionnaires among these `plain` names.

    Returns None if there are none, or if the file is an ordinary table of labels. Raises
    `Ambiguous` if a questionnaire has no column that is surely its date.
    """
    person = next((name for name in _PEOPLE if name in names), None)
    if "instrument" in names or "task" in names or (person and {*_LABEL_DATES} & {*names}):
        return None
    forms = tuple(_fields(each, names) for each in find_questionnaires(names) if each.instrument)
    if not forms:
        return None
    return replace(settings, questionnaires=forms, participant=settings.participant or person)


def _fields(found: Questionnaire, names: Sequence[str]) -> QuestionnaireFields:
    name = found.instrument or ""
    count = INSTRUMENTS[name].items
    items = scored_items(name, found.items)
    if items and sorted(items) != [*range(1, count + 1)]:
        raise Ambiguous(
            f"it is a REDCap export whose {name} columns are not items 1 to {count}; export them "
            "all, or name them under [connect.redcap]"
        )
    return QuestionnaireFields(
        instrument=name,
        date=_dates(found, names),
        items=tuple(items[at] for at in sorted(items)),
        total=found.total,
    )


def _dates(found: Questionnaire, names: Sequence[str]) -> tuple[str, ...]:
    """A form's columns begin with its timestamp, if it is a survey, and end with its status."""
    first = names.index(found.items.get(1) or found.total or "")
    status = next((name for name in names[first:] if name.endswith("complete")), "")
    opening = next(
        (n for n in reversed(names[:first]) if n.endswith(("complete", "timestamp"))), ""
    )
    survey = opening.removesuffix("timestamp") if opening.endswith("timestamp") else ""
    form = status.removesuffix("complete") or survey
    if f"{form}timestamp" in names and form != survey:
        form = ""  # The columns were moved, so their order proves nothing.
    stems = [*filter(None, (found.prefix, plain(found.instrument or ""), form))]
    typed = [name for stem in stems for name in (f"{stem}date", f"date{stem}") if name in names]
    stamped = [stem + TIMESTAMP for stem in stems if f"{stem}timestamp" in names]
    shared = [name for name in _ANY_FORMS_DATES if name in names]
    if dates := typed + stamped or shared[:1]:
        return tuple(dict.fromkeys(dates))
    raise Ambiguous(
        f"it is a REDCap export with no date for its {found.instrument}; export the survey's "
        f"timestamp, name the date's column `{found.prefix}_date`, or give a field map under "
        "[connect.redcap]"
    )
