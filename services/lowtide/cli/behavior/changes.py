"""`lowtide behavior changes`: the change alerts that a table of features would raise."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from lowtide.wording import counted, printable

from ..options import Json, StudyFile, configure


def changes(
    features: Annotated[
        list[Path],
        typer.Argument(help="A features.csv, or GLOBEM's files; or a folder or zip of either."),
    ],
    budget: Annotated[
        float | None,
        typer.Option(help="Alerts per person-year, from 0.1 to 12, in place of the study's."),
    ] = None,
    study: StudyFile = None,
    as_json: Json = False,
) -> None:
    """List lasting changes from each person's own usual, a line each. It needs no labels."""
    import msgspec

    from lowtide.change.detector import ChangeSettings, find_changes, watched_days
    from lowtide.importers.daily_measures import load_measures

    _, chosen = configure(study)
    settings = chosen.change
    if budget is not None:
        try:
            settings = msgspec.convert({"alerts_per_person_year": budget}, ChangeSettings)
        except msgspec.ValidationError:
            raise ValueError(f"The budget must be from 0.1 to 12, not {budget:g}.") from None
    cohorts = load_measures(features, chosen.valid_days)
    found = [change for cohort in cohorts for change in find_changes(cohort, settings)]
    for change in found:
        print(
            msgspec.json.encode(change).decode()
            if as_json
            else f"{change.date}  {printable(change.participant)}  changed since {change.since}, "
            f"against {change.baseline_since} to {change.baseline_until} (score {change.score:.1f})"
        )
    people = {person for cohort in cohorts for person in cohort.participants}
    columns = sorted({name.removesuffix(":day") for cohort in cohorts for name in cohort.columns})
    days = sum(int(watched_days(cohort).sum()) for cohort in cohorts)
    print(
        f"{counted(len(found), 'change')} in {counted(days, 'watched day')} of "
        f"{counted(len(people), 'participant')}, from {', '.join(columns)}."
        + ("" if days else " A person is watched from their 18th day with data."),
        file=sys.stderr,
    )
