"""The `lowtide text` commands that use a model: `score`, `top`, `rank` and `explain`."""

from __future__ import annotations

from collections.abc import Sequence
from heapq import nlargest
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lowtide.wording import NOTICE, printable

from ..options import Json, StudyFile, configure, print_json, warn
from .training import ModelName, open_model

if TYPE_CHECKING:
    from lowtide.config import Study
    from lowtide.ss3 import Model
    from lowtide.ss3.explanation import ExplainedPost
    from lowtide.ss3.policies import Detector

_BATCH = 1000
_STYLES = {
    0: "",
    1: "underline dark_orange",
    2: "underline black on navajo_white1",
    3: "underline bold black on orange1",
    -1: "italic dodger_blue1",
    -2: "italic black on light_sky_blue1",
    -3: "italic bold black on deep_sky_blue1",
}


def score(
    model: ModelName,
    file: Annotated[Path, typer.Argument(help="Texts in any form that train reads.")],
) -> None:
    """Print a JSON object per text, whose `vector` maps each category to its sum."""
    import msgspec

    from lowtide.importers.study.documents import read_texts

    loaded = open_model(model)
    encoder = msgspec.json.Encoder()
    texts = read_texts(file)
    while batch := list(islice(texts, _BATCH)):
        rows = [
            {"vector": dict(zip(loaded.categories, sums, strict=True))}
            for sums in loaded.vectors(batch).tolist()
        ]
        typer.echo(encoder.encode_lines(rows), nl=False)


def top(
    model: ModelName,
    terms: Annotated[int, typer.Option("--terms", "-n", min=1, help="How many of each.")] = 20,
    as_json: Json = False,
) -> None:
    """List the terms that speak most for each category."""
    loaded = open_model(model)
    listed = {category: dict(loaded.top_terms(category, terms)) for category in loaded.categories}
    if as_json:
        print_json(listed)
        return
    for category, values in listed.items():
        typer.echo(printable(category))
        for term, value in values.items():
            typer.echo(f"  {value:.4f}  {printable(term)}")


def rank(
    task: Annotated[str, typer.Option(help="A task that has a text model.")] = "depression",
    top: Annotated[int, typer.Option(min=1, help="How many people to list.")] = 20,
    as_json: Json = False,
) -> None:
    """List the running study's participants by the policy's statistic, highest first."""
    from lowtide.config import Connections, load_study
    from lowtide.results.text_scores import top_ranked

    connections = Connections()
    named = load_study(connections.study).labels.task_named(task)
    scores = top_ranked(connections.open_store(), named, top)
    if as_json:
        for score in scores:
            print_json(score)
    elif not scores:
        print(f"No posts have been scored for {task}.")
    else:
        print(f"{'rank':>4}  {'statistic':>9}  {'score':>9}  {'posts':>6}  participant")
        for place, score in enumerate(scores, 1):
            figures = f"{score.statistic:>9.2f}  {score.score:>9.2f}  {score.posts:>6,}"
            caveat = "  (not being read: another language?)" if score.not_being_read else ""
            print(f"{place:>4}  {figures}  {printable(score.participant)}{caveat}")


def explain(
    model: Annotated[str, typer.Argument(help="A model file, or a task for the study's model.")],
    file: Annotated[
        Path | None, typer.Argument(help="Texts, read in order as one person's history.")
    ] = None,
    text: Annotated[str | None, typer.Option(help="One post, in place of a file.")] = None,
    participant: Annotated[
        str | None, typer.Option(help="Read this person's posts from a file of events.")
    ] = None,
    html: Annotated[Path | None, typer.Option(help="Also write the view as one page.")] = None,
    as_json: Json = False,
    study_file: StudyFile = None,
) -> None:
    """Show which words and sentences give posts their score, and how the statistic moves."""
    from lowtide.ss3.explanation import explain_history, strongest_weight
    from lowtide.web.pages import render

    _, study = configure(study_file)
    loaded, detector = _model_and_policy(model, study)
    posts = explain_history(loaded, detector, _posts(file, text, participant, study))
    strongest = strongest_weight([word for post in posts for word in post.words])
    heading = f"Model {(detector or loaded).id}."
    if detector and detector.fixed_threshold is not None:
        heading += f" The {detector.settings.policy} policy alerts above {detector.threshold:.2f}."
    if html:
        values = {"heading": heading, "notice": NOTICE, "figures": _figures}
        page = render("explanation.html", posts=posts, strongest=strongest, **values)
        html.write_text(page, encoding="utf-8")
    if as_json:
        for post in posts:
            print_json(post)
    else:
        print(f"{heading} {NOTICE}")
        _print_coloured(posts, strongest)


def _model_and_policy(name: str, study: Study) -> tuple[Model, Detector | None]:
    from lowtide.ss3 import Model
    from lowtide.ss3.policies import Detector, TaskSettings

    if not Path(name).is_file():
        detector = study.detector(study.labels.task_named(name, otherwise="model file"))
        return detector.model, detector
    model = Model.load(name)
    if model.positive is None:
        return model, None
    return model, Detector(
        model, TaskSettings(policy="sequential" if model.calibration else "paper")
    )


def _posts(
    file: Path | None, text: str | None, participant: str | None, study: Study
) -> Sequence[tuple[str, int, str]]:
    from lowtide.importers.histories import load_histories
    from lowtide.importers.study.documents import read_texts
    from lowtide.store.post_ids import leads_to_writer

    if (file is None) == (text is None):
        raise ValueError("Give either a file or --text.")
    if file and participant:
        if not (history := load_histories([file], study, warn).get(participant)):
            raise ValueError(f"{file} has no posts by {participant!r}.")
        return [  # There is no study here whose key could replace such an id.
            (f"#{number}" if leads_to_writer(id_, time) else id_, time, words)
            for number, (id_, time, words) in enumerate(history, 1)
        ]
    texts = read_texts(file) if file else [text or ""]
    return [(str(number), 0, each) for number, each in enumerate(texts, 1)]


def _figures(post: ExplainedPost) -> str:
    sums = f"{post.sides[0]} {post.positive:.3f}, {post.sides[1]} {post.negative:.3f}"
    if post.step is None:
        return sums
    why = " (a repeat)" if post.is_repeat else " (another language)" if post.is_foreign else ""
    return f"{sums}; step {post.step:+.2f}{why}, statistic {post.statistic:.2f}"


def _print_coloured(posts: Sequence[ExplainedPost], strongest: float) -> None:
    from rich.console import Console
    from rich.text import Text

    from lowtide.ss3.explanation import stretches

    console = Console(soft_wrap=True)
    for post in posts:
        title = f"Post {post.id}: {_figures(post)}{'  ALERT' if post.alerts else ''}"
        console.print(Text(f"\n{printable(title)}", "bold"))
        parts = stretches(post.text, post.words, strongest)
        console.print(
            Text.assemble(*((printable(p.text, keep_lines=True), _STYLES[p.shade]) for p in parts))
        )
        # Colour is lost in a pipe, and says nothing of the values.
        top = nlargest(5, post.words, key=lambda word: abs(word.positive - word.negative))
        listed = ", ".join(f"{word.text} {word.positive - word.negative:+.3f}" for word in top)
        console.print(Text(printable(f"Weightiest: {listed or 'no known term'}"), "dim"))
