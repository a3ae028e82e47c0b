"""`lowtide behavior`: what the behaviour models are worth on a cohort, with no Kafka or Redis."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..options import Json, StudyFile
from .changes import changes
from .cohorts import Align, Days, Features, Labels, TaskName, load_cohort, load_tables
from .printing import evaluation_table, save_plot, study_table, verdict

if TYPE_CHECKING:
    from lowtide.relevance.studies import Point

app = typer.Typer(
    help="Find changes in a table of features, or measure the behaviour models on it.",
    no_args_is_help=True,
)
app.command()(changes)


def _plot_file(path: Path) -> Path:
    """Refuse before the study runs what could only fail after it."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"The plot's name must end in .png, .svg or .pdf, unlike {path}.")
    if not path.parent.is_dir():
        raise ValueError(f"There is no folder {path.parent} for the plot.")
    return path


Plot = Annotated[Path, typer.Option(callback=_plot_file, help="A .png, .svg or .pdf to write.")]
Seed = Annotated[int, typer.Option(min=0, help="Fixes the random draws.")]


@app.command()
def evaluate(
    features: Features,
    labels: Labels,
    permutations: Annotated[
        int, typer.Option(min=0, help="The most shuffles of the labels; 0 skips the test.")
    ] = 199,
    baselines: Annotated[
        bool, typer.Option("--baselines", help="Add the paper's eight baselines.")
    ] = False,
    days: Days = None,
    align: Align = None,
    task: TaskName = "depression",
    seed: Seed = 0,
    study: StudyFile = None,
    as_json: Json = False,
) -> None:
    """Predict each person from other people, and test each model against shuffled labels."""
    from lowtide.relevance import MODELS, evaluation

    cohort, verdicts = load_cohort(features, labels, task, study, days, align)
    results = {
        model: evaluation.evaluate(model, cohort, verdicts, permutations=permutations, seed=seed)
        for model in MODELS
    }
    if baselines:
        from lowtide.relevance.baselines import BASELINES, evaluate_baseline

        results |= {name: evaluate_baseline(name, cohort, verdicts) for name in BASELINES}
    if as_json:
        _print_json(results)
        return
    print(evaluation_table(results))
    print("\nEach person is predicted from the others alone. Brackets hold 95% intervals.")
    for name, result in results.items():
        if name in MODELS or result.reason:
            print(f"{name} {verdict(result)}")
    print("To raise alerts, a model must pass stricter tests in the running study.")


@app.command()
def weeks(
    features: Features,
    labels: Labels,
    plot: Plot = Path("weeks.png"),
    days: Days = None,
    align: Align = None,
    task: TaskName = "depression",
    study: StudyFile = None,
    as_json: Json = False,
) -> None:
    """Accuracy by weeks of data, forward from the start and backward from the end."""
    from lowtide.relevance.studies import by_weeks

    cohort, verdicts = load_cohort(features, labels, task, study, days, align)
    _report("Weeks", by_weeks(cohort, verdicts), plot, as_json)


@app.command()
def people(
    features: Features,
    labels: Labels,
    plot: Plot = Path("people.png"),
    repeats: Annotated[int, typer.Option(min=1, help="Random draws of each size.")] = 100,
    days: Days = None,
    align: Align = None,
    task: TaskName = "depression",
    seed: Seed = 0,
    study: StudyFile = None,
    as_json: Json = False,
) -> None:
    """Accuracy by the number of people trained on."""
    from lowtide.relevance.studies import by_people

    cohort, verdicts = load_cohort(features, labels, task, study, days, align)
    _report("People trained on", by_people(cohort, verdicts, repeats, seed), plot, as_json)


@app.command()
def sensors(
    features: Features,
    labels: Labels,
    plot: Plot = Path("sensors.png"),
    days: Days = None,
    align: Align = None,
    task: TaskName = "depression",
    study: StudyFile = None,
    as_json: Json = False,
) -> None:
    """Accuracy with each sensor left out."""
    from lowtide.relevance.studies import without_each_sensor

    cohort, verdicts = load_cohort(features, labels, task, study, days, align)
    _report("Sensor left out", without_each_sensor(cohort, verdicts), plot, as_json)


@app.command()
def transfer(
    features: Features,
    labels: Labels,
    second_features: Features,
    second_labels: Labels,
    plot: Plot = Path("transfer.png"),
    days: Annotated[int, typer.Option(min=7, max=366, help="Days before each label.")] = 28,
    task: TaskName = "depression",
    study: StudyFile = None,
    as_json: Json = False,
) -> None:
    """Train on one cohort and test on another, both ways, aligned by weekday."""
    import numpy as np

    from lowtide.relevance import studies, tables

    frame, verdicts, ends = load_tables(features, labels, task, study)
    other, other_verdicts, other_ends = load_tables(second_features, second_labels, task, study)
    dates = tables.aligned_dates(frame, ends)[-1] + np.arange(1 - days, 1)
    first = tables.aligned_cohort(frame, ends, dates)
    second = tables.aligned_cohort(other, other_ends, dates)
    _report("Direction", studies.transfer(first, verdicts, second, other_verdicts), plot, as_json)


def _report(setting: str, study: Iterable[Point], plot: Path, as_json: bool) -> None:
    points = list(study)
    if as_json:
        _print_json(points)
    else:
        print(study_table(setting, points))
    save_plot(plot, setting, points)
    typer.echo(f"Wrote {plot}.", err=True)


def _print_json(results: object) -> None:
    import msgspec

    print(msgspec.json.encode(results).decode())
