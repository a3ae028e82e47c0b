"""`lowtide text evaluate` and `documents`: eRisk's experiments, with no Kafka or Redis."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from lowtide.wording import counted

from ..options import Json, StudyFile, configure
from .questionnaire import ModelName, PostFiles, Seed, questionnaire

_DECISIONS = {
    "precision": ("Precision", ".3f"),
    "recall": ("Recall", ".3f"),
    "f1": ("F1", ".3f"),
    "erde_5": ("ERDE 5", ".2%"),
    "erde_50": ("ERDE 50", ".2%"),
    "latency": ("Latency (posts)", "g"),
    "speed": ("Speed", ".3f"),
    "latency_weighted_f1": ("Latency-weighted F1", ".3f"),
    "latency_weighted_f2": ("Latency-weighted F2", ".3f"),
}


class Policy(StrEnum):
    SEQUENTIAL = "sequential"
    PAPER = "paper"
    COHORT = "cohort"


class Side(StrEnum):
    POSITIVE = "positive"
    NEGATIVE = "negative"


TaskName = Annotated[
    str | None,
    typer.Option(help="depression, anorexia or self_harm; else the labels' task, or depression."),
]


def evaluate(
    files: PostFiles,
    truth: Annotated[
        Path, typer.Option(help="A table of labels, or eRisk's truth or questionnaire file.")
    ],
    task: TaskName = None,
    model: ModelName = None,
    policy: Annotated[
        Policy | None, typer.Option(case_sensitive=False, help="In place of the study's.")
    ] = None,
    seed: Seed = 0,
    study: StudyFile = None,
    as_json: Json = False,
) -> None:
    """Replay histories post by post and report eRisk's measures."""
    from msgspec.structs import replace

    from lowtide.importers.erisk.truth import holds_answers
    from lowtide.ss3.histories import detection_report
    from lowtide.ss3.policies import Detector, TaskSettings

    from .inputs import load_histories, load_model, load_verdicts, match

    named = configure(study)[1].labels.task_named(task) if task else None
    if holds_answers(truth):
        if policy or named not in (None, "depression"):
            raise ValueError(f"{truth} holds questionnaires, which take no --policy or --task.")
        questionnaire(files, truth, model, seed, study, as_json)
        return

    _, chosen = configure(study)
    named, verdicts = load_verdicts(truth, named, chosen)
    settings = chosen.text.get(named, TaskSettings())
    if policy:
        settings = replace(settings, policy=policy.value)
    detector = Detector(load_model(model or settings.model, named), settings)
    histories = match(load_histories(files, chosen), verdicts, truth)
    report = {"task": named, **detection_report(detector, histories, verdicts)}
    typer.echo(json.dumps(report) if as_json else "\n".join(_lines(report)))


def documents(
    files: PostFiles,
    truth: Annotated[Path, typer.Option(help="A table of labels, or eRisk's truth file.")],
    task: TaskName = None,
    only: Annotated[Side | None, typer.Option(help="Leave the other side's posts out.")] = None,
    study: StudyFile = None,
) -> None:
    """Print each post as a line for `train`, labelled positive or negative as its author is."""
    from .inputs import load_histories, load_verdicts, match

    _, chosen = configure(study)
    _, verdicts = load_verdicts(truth, (chosen.labels.task_named(task) if task else None), chosen)
    for person, posts in match(load_histories(files, chosen), verdicts, truth).items():
        side = Side.POSITIVE if verdicts[person] else Side.NEGATIVE
        if only in (None, side):
            lines = (json.dumps({"label": side, "text": post.text}) + "\n" for post in posts)
            typer.echo("".join(lines), nl=False)


def _lines(report: dict[str, Any]) -> list[str]:
    lines = [
        f"Task {report['task']}, model {report['model']}, policy {report['policy']}.",
        f"{counted(report['participants'], 'participant')} with {counted(report['posts'], 'post')}"
        f": {report['positives']:,} at risk, {len(report['alerts']):,} alerted.\n",
    ]
    for name, value in report["decisions"].items():
        title, form = _DECISIONS[name]
        lines.append(f"{title:<22}{'none' if value is None else format(value, form):>10}")
    for by, ranking in report["rankings"].items():
        lines.append(f"\n{'Ranked by ' + by:<22}{'P@10':>10}{'NDCG@10':>10}{'NDCG@100':>10}")
        for posts, measures in ranking.items():
            cells = "".join(f"{value:>10.3f}" for value in measures.values())
            lines.append(f"{'after ' + counted(posts, 'post'):<22}{cells}")
    return lines
