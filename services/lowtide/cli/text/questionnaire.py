"""`lowtide text questionnaire`: the paper's estimate of the BDI, on files of posts."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from lowtide.wording import counted, printable

from ..options import Json, StudyFile, configure

PostFiles = Annotated[
    list[Path], typer.Argument(help="eRisk XML, folders of it, or JSON Lines of post events.")
]
ModelName = Annotated[
    str | None, typer.Option(help="A model file, or a task for its starter; else the study's.")
]
Seed = Annotated[int, typer.Option(help="Fixes the questionnaire's random answers.")]

_NOTICE = "Unvalidated estimate: answers are partly random. It is no diagnosis and never alerts."


def questionnaire(
    files: PostFiles,
    truth: Annotated[
        Path | None, typer.Option(help="True answers: a subject and 21 answers on each line.")
    ] = None,
    model: ModelName = None,
    seed: Seed = 0,
    study: StudyFile = None,
    as_json: Json = False,
) -> None:
    """Estimate each person's BDI level and 21 answers. Unvalidated; it never alerts."""
    from lowtide.importers.erisk.truth import read_answers
    from lowtide.ss3.policies import TaskSettings
    from lowtide.ss3.questionnaire import questionnaire_report

    from .inputs import load_histories, load_model, match

    _, chosen = configure(study)
    loaded = load_model(model or chosen.text.get("depression", TaskSettings()).model, "depression")
    real = read_answers(truth) if truth else {}
    histories = load_histories(files, chosen)
    if truth:
        histories |= match(histories, real, truth)
    report = {"notice": _NOTICE, **questionnaire_report(loaded, histories, real, seed)}
    typer.echo(json.dumps(report) if as_json else "\n".join(_lines(report)))


def _lines(report: dict[str, Any]) -> list[str]:
    lines = [_NOTICE, f"Model {report['model']}, seed {report['seed']}."]
    for each in report["estimates"]:
        lines.append(
            f"\n{printable(each['participant'])}: level {each['level']} of 63 "
            f"({each['category']}), from {counted(each['posts'], 'post')}"
        )
        lines += [f"  {method}  {' '.join(filled)}" for method, filled in each["answers"].items()]
    if "measures" not in report:
        return lines
    heading = " " * 5 + "".join(f"{name.upper():>20}" for name in report["measures"]["UNSLA"])
    lines += [f"\nThese answers, for {counted(report['participants'], 'participant')}", heading]
    for method, measures in report["measures"].items():
        lines.append(method + "".join(f"{value:>20.2%}" for value in measures.values()))
    lines += [f"\nWhere 95% of {report['runs']:,} runs fall", heading]
    for method, spreads in report["intervals"].items():
        cells = (f"{each['mean']:.2%} ± {each['margin']:.2%}" for each in spreads.values())
        lines.append(method + "".join(f"{cell:>20}" for cell in cells))
    return lines
