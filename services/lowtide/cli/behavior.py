"""`lowtide behavior`: changes in a table of features, and the models' accuracy on a cohort.

None of these commands needs Kafka or Redis.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lowtide.wording import counted, printable
from lowtide.wording.progress import progress_bar, working

from .options import Json, StudyFile, configure, print_json, printing_to_stderr

if TYPE_CHECKING:
    from lowtide.config import Study
    from lowtide.importers.cohorts import Labelled
    from lowtide.relevance import Cohort
    from lowtide.relevance.answers import Repeated
    from lowtide.relevance.base import Classifier
    from lowtide.relevance.evaluation import Evaluation
    from lowtide.relevance.studies import Point

Features = Annotated[
    Path, typer.Argument(help="A features.csv, or GLOBEM's files; or a folder or zip of either.")
]
Labels = Annotated[
    Path, typer.Argument(help="A table of labels, or GLOBEM's dep_endterm.csv; or their folder.")
]
TaskName = Annotated[str, typer.Option(help="Whose labels: depression, anxiety or another task.")]
_ALL_DAYS = 3660
Days = Annotated[
    int | None,
    typer.Option(
        min=7,
        max=_ALL_DAYS,
        help="Use this many days. By default the study's window_days, or all for `weeks`.",
    ),
]
Align = Annotated[
    bool | None,
    typer.Option(
        help="Line people up by weekday, back from their label's date. "
        "By default, only if they share no calendar.",
        show_default=False,
    ),
]
app = typer.Typer(
    help="Find changes in a table of features, or measure the behaviour models on it.",
    no_args_is_help=True,
)
_METRICS = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
}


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
    from lowtide.importers.cohorts import load_measures

    _, chosen = configure(study)
    settings = chosen.change
    if budget is not None:
        try:
            settings = msgspec.convert({"alerts_per_person_year": budget}, ChangeSettings)
        except msgspec.ValidationError:
            raise ValueError(f"The budget must be from 0.1 to 12, not {budget:g}.") from None
    with working("Looking for changes"):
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


@app.command()
def evaluate(
    features: Features,
    labels: Labels,
    model: Annotated[
        list[str] | None,
        typer.Option(
            help="relevance, levels, or module:name for a function that returns a scikit-learn "
            "classifier. It can be repeated. By default, the built-in ones and the study's.",
            show_default=False,
        ),
    ] = None,
    repeated: Annotated[
        bool,
        typer.Option(
            "--repeated",
            help="Make each dated answer a case, with the days before it, and add last_answer.",
        ),
    ] = False,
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
    from lowtide.importers.cohorts import NoLabelCounts
    from lowtide.relevance import MODELS, model_named
    from lowtide.relevance.evaluation import Evaluation

    if repeated and (baselines or align is not None):
        raise ValueError(
            "--baselines and --align need a shared calendar, and with --repeated each answer has "
            "days of its own."
        )
    connections, chosen = configure(study)
    beside = str(connections.study.resolve().parent) if connections.study else None
    # What a study's own model prints must not get into the JSON.
    with printing_to_stderr():
        names = model or [*MODELS, *chosen.behavior.models]
        kinds = {name: model_named(name, chosen.behavior.folder or beside) for name in names}
        files = _load(features, labels, task, chosen, weekly=repeated)
        try:
            found = _cases(files, days or chosen.behavior.window_days) if repeated else None
            cohort, verdicts = found[:2] if found else _cohort(files, chosen, days, align)
        except NoLabelCounts as error:
            results = dict.fromkeys(kinds, Evaluation(0, 0, 0, reason=str(error)))
            trained = {}
        else:
            trained = {
                name: None if repeated and kind.needs_calendar else kind(cohort, verdicts)
                for name, kind in kinds.items()
            }
            results = _tested(trained, found or (cohort, verdicts), permutations, seed, baselines)
    if as_json:
        print_json(results)
    else:
        _print_evaluations(results, kinds, repeated)
    if faults := [c.fault for name, c in trained.items() if c and c.fault and results[name].reason]:
        raise ValueError(" ".join(faults))


def _tested(
    trained: Mapping[str, Classifier | None],
    data: Repeated | tuple[Cohort, dict[str, bool]],
    permutations: int,
    seed: int,
    baselines: bool,
) -> dict[str, Evaluation]:
    from lowtide.relevance.answers import Repeated
    from lowtide.relevance.comparison import compare
    from lowtide.relevance.evaluation import evaluate_trained

    with progress_bar() as bar:
        shown = bar.add_task("Testing against shuffled labels", total=permutations)
        test: dict[str, Any] = {"permutations": permutations, "seed": seed}
        test["heartbeat"] = lambda run: bar.update(shown, completed=run)
        if isinstance(data, Repeated):
            return compare(trained, data, **test)
        results = {name: evaluate_trained(c, *data, **test) for name, c in trained.items() if c}
        if baselines:
            from lowtide.relevance.baselines import BASELINES, evaluate_baseline

            for name in bar.track(BASELINES, description="The baselines"):
                results[name] = evaluate_baseline(name, *data)
    return results


def _print_evaluations(
    results: Mapping[str, Evaluation], models: Collection[str], repeated: bool
) -> None:
    print(_evaluation_table(results))
    same = {name: r.beside_last_answer for name, r in results.items() if r.beside_last_answer}
    if any(each.scored for each in same.values()):
        print("\nOn the answers that follow an earlier one, which last_answer carries forward:")
        print(_evaluation_table(same))
    subject = "Each answer is predicted from the days before it, by a model of other people"
    subject = subject if repeated else "Each person is predicted from the others alone"
    print(f"\n{subject}. Brackets hold 95% intervals.")
    for name, result in results.items():
        if name in models or result.reason:
            print(printable(f"{name} {_verdict(result)}"))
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

    cohort, verdicts = _load_cohort(features, labels, task, study, days or _ALL_DAYS, align)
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

    cohort, verdicts = _load_cohort(features, labels, task, study, days, align)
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

    cohort, verdicts = _load_cohort(features, labels, task, study, days, align)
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

    from lowtide.relevance import studies

    _, chosen = configure(study)
    one = _load(features, labels, task, chosen)
    other = _load(second_features, second_labels, task, chosen)
    dates = one.aligned_dates(days)[-1] + np.arange(1 - days, 1)
    _report(
        "Direction", studies.transfer(*one.aligned(dates), *other.aligned(dates)), plot, as_json
    )


def _load(features: Path, labels: Path, task: str, study: Study, weekly: bool = False) -> Labelled:
    from lowtide.importers.cohorts import load_labelled

    with working("Reading the features"):
        return load_labelled(features, labels, study.labels.task_named(task), study, weekly=weekly)


def _load_cohort(
    features: Path,
    labels: Path,
    task: str,
    study_file: Path | None,
    days: int | None,
    align: bool | None,
) -> tuple[Cohort, dict[str, bool]]:
    _, study = configure(study_file)
    return _cohort(_load(features, labels, task, study), study, days, align)


def _cohort(
    files: Labelled, study: Study, days: int | None, align: bool | None
) -> tuple[Cohort, dict[str, bool]]:
    """Return those whose label counts, on one day axis, and say on stderr which it is.

    Without `days` it is the job's window. With them it goes no further back than the cohort does.
    """
    import numpy as np

    from lowtide.relevance import tables

    length = days or study.behavior.window_days
    if align or (align is None and not tables.share_calendar(files.frame, files.days)):
        cohort, verdicts = files.aligned(files.aligned_dates(length)[-length:])
        axis = "aligned by weekday, back from each label's date"
    else:
        dates = np.datetime64(files.last_busy_day) + np.arange(1 - length, 1)
        if days:
            dates = dates[dates >= min(tables.shared_dates(files.frame, files.days)[0], dates[-1])]
        (cohort, verdicts), axis = files.on_calendar(dates), f"{dates[0]} to {dates[-1]}"
    stale = len(files.days) - len(verdicts)
    repeats = any(len(files.answers[person]) > 1 for person in verdicts)
    print(
        f"{counted(len(verdicts), 'labelled participant')} with data "
        f"({sum(verdicts.values())} positive), {counted(len(cohort.columns), 'column')}, "
        f"{counted(len(cohort.dates), 'day')}: {axis}."
        + (f" It leaves out {stale:,} with no label near those days." if stale else "")
        + (" It takes one answer from each; `evaluate --repeated` takes all." if repeats else ""),
        file=sys.stderr,
    )
    return cohort, verdicts


def _cases(files: Labelled, days: int) -> Repeated:
    """Return each dated answer as a case, and say on stderr how many there are."""
    from lowtide.relevance.answers import MOST_CASES

    with working("Reading the days before each answer"):
        found = files.repeated(days)
    dated = sum(bool(each.date) for own in files.answers.values() for each in own)
    limit = f" They are each person's latest of {dated:,}, as the limit is {MOST_CASES:,}."
    print(
        f"{counted(len(found.labels), 'dated answer')} ({sum(found.labels.values()):,} positive) "
        f"from {counted(len(set(found.cases.people)), 'participant')}, "
        f"{counted(len(found.cases.columns), 'column')}, the {days} days before each."
        + (limit if dated > len(found.labels) else ""),
        file=sys.stderr,
    )
    return found


def _report(setting: str, study: Iterable[Point], plot: Path, as_json: bool) -> None:
    with working("Evaluating the models"):
        points = list(study)
    if as_json:
        print_json(points)
    else:
        print(_study_table(setting, points))
    _save_plot(plot, setting, points)
    typer.echo(f"Wrote {plot}.", err=True)


def _evaluation_table(results: Mapping[str, Evaluation]) -> str:
    rows = [["Model", "Scored", *_METRICS.values()]]
    for name, result in results.items():
        figures = [_figure(getattr(result, key), result.intervals.get(key)) for key in _METRICS]
        rows.append([name, str(result.scored), *figures])
    return _table(rows)


def _verdict(result: Evaluation) -> str:
    """Say whether a model passes one test against shuffled labels, at the 5% level."""
    from lowtide.relevance.evaluation import SIGNIFICANCE

    if result.balanced_accuracy is None:
        return f"could not be evaluated. {result.reason}"
    if result.p_value is None:
        return "was not tested against chance, since --permutations is 0."
    test = f"p = {result.p_value:.3f} from {result.permutations} shuffles of the labels"
    if result.is_significant():
        return f"passes this one test ({test})."
    if result.p_value == 1 / (result.permutations + 1) > SIGNIFICANCE:
        test += ", which are too few to tell"
    return f"does not pass this test ({test})."


def _study_table(setting: str, points: Sequence[Point]) -> str:
    rows = [["Model", setting, "Scored", "Balanced accuracy", "F1", ""]]
    for p in points:
        figures = _figure(p.balanced_accuracy, p.interval), _figure(p.f1, None)
        rows.append([p.series, printable(str(p.setting)), str(p.scored), *figures, p.reason or ""])
    return _table(rows)


def _save_plot(path: Path, setting: str, points: Sequence[Point]) -> None:
    """Draw each series' balanced accuracy and range, joined by a line if settings are numbers."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    settings = list(dict.fromkeys(point.setting for point in points))
    names = list(dict.fromkeys(point.series for point in points))
    for index, name in enumerate(names):
        aside = 0.08 * (index - (len(names) - 1) / 2)  # So that ranges do not hide each other.
        drawn = [
            (settings.index(p.setting) + aside, p.balanced_accuracy, *p.interval)
            for p in points
            if p.series == name and p.interval
        ]
        if drawn:
            x, y, low, high = zip(*drawn, strict=True)
            axes.plot(
                x, y, "o-" if isinstance(settings[0], int) else "o", c=f"C{index}", label=name
            )
            axes.vlines(x, low, high, colors=f"C{index}", alpha=0.5)
    axes.axhline(0.5, color="grey", linestyle=":", label="chance")
    axes.set_xticks(range(len(settings)), [printable(str(s)) for s in settings], parse_math=False)
    axes.set(xlabel=setting, ylabel="Balanced accuracy, with 95% range", ylim=(0, 1.02))
    axes.set_xlim(-0.5, len(settings) - 0.5)
    figure.legend(loc="outside upper center", ncols=len(names) + 1, fontsize="small")
    figure.savefig(path, dpi=150)


def _figure(value: float | None, interval: tuple[float, float] | None) -> str:
    if value is None:
        return "-"
    return f"{value:.2f} ({interval[0]:.2f}-{interval[1]:.2f})" if interval else f"{value:.2f}"


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
