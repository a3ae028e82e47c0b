"""`lowtide text explain`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lowtide.wording import printable

from ..options import Json, StudyFile, configure

if TYPE_CHECKING:
    from lowtide.config import Study
    from lowtide.ss3 import Model
    from lowtide.ss3.explanation import ExplainedPost
    from lowtide.ss3.policies import Detector

_STYLES = {
    0: "",
    1: "underline dark_orange",
    2: "underline black on navajo_white1",
    3: "underline bold black on orange1",
    -1: "italic dodger_blue1",
    -2: "italic black on light_sky_blue1",
    -3: "italic bold black on deep_sky_blue1",
}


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
    import json

    import msgspec

    from lowtide.ss3.explanation import explain_history, strongest_weight
    from lowtide.web.pages import render
    from lowtide.wording import NOTICE

    _, study = configure(study_file)
    loaded, detector = _model_and_policy(model, study)
    posts = explain_history(loaded, detector, _posts(file, text, participant, study))
    strongest = strongest_weight([word for post in posts for word in post.words])
    heading = f"Model {loaded.id}."
    if detector and detector.fixed_threshold is not None:
        heading += f" The {detector.settings.policy} policy alerts above {detector.threshold:.2f}."
    if html:
        values = {"heading": heading, "notice": NOTICE, "figures": _figures}
        page = render("explanation.html", posts=posts, strongest=strongest, **values)
        html.write_text(page, encoding="utf-8")
    if as_json:
        for post in posts:
            print(json.dumps(msgspec.to_builtins(post)))
    else:
        print(f"{heading} {NOTICE}")
        _print_coloured(posts, strongest)


def _model_and_policy(name: str, study: Study) -> tuple[Model, Detector | None]:
    from lowtide.ss3 import Model
    from lowtide.ss3.policies import Detector, TaskSettings

    if not Path(name).is_file():
        detector = study.detector(study.labels.task_named(name, otherwise="model file"))
        if not isinstance(detector.model, Model):
            raise ValueError(f"The study's {name} model is not SS3, which this command explains.")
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
    from lowtide.importers.study.documents import read_texts
    from lowtide.ss3.histories import in_reading_order

    from .inputs import load_histories

    if (file is None) == (text is None):
        raise ValueError("Give either a file or --text.")
    if file and participant:
        if not (history := load_histories([file], study).get(participant)):
            raise ValueError(f"{file} has no posts by {participant!r}.")
        return in_reading_order(history)
    texts = read_texts(file) if file else [text or ""]
    return [(str(number), 0, each) for number, each in enumerate(texts, 1)]


def _figures(post: ExplainedPost) -> str:
    sums = f"{post.sides[0]} {post.positive:.3f}, {post.sides[1]} {post.negative:.3f}"
    if post.step is None:
        return sums
    return f"{sums}; step {post.step:+.2f}, statistic {post.statistic:.2f}"


def _print_coloured(posts: Sequence[ExplainedPost], strongest: float) -> None:
    from heapq import nlargest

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
