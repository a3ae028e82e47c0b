"""`lowtide text rank`."""

from __future__ import annotations

from typing import Annotated

import typer

from lowtide.wording import printable

from ..options import Json


def rank(
    task: Annotated[str, typer.Option(help="A task that has a text model.")] = "depression",
    top: Annotated[int, typer.Option(min=1, help="How many people to list.")] = 20,
    as_json: Json = False,
) -> None:
    """List the running study's participants by the policy's statistic, highest first."""
    import json

    import msgspec

    from lowtide.config import Connections, load_study
    from lowtide.results.text_scores import top_ranked

    connections = Connections()
    named = load_study(connections.study).labels.task_named(task)
    scores = top_ranked(connections.open_store(), named, top)
    if as_json:
        for score in scores:
            print(json.dumps(msgspec.to_builtins(score)))
    elif not scores:
        print(f"No posts have been scored for {task}.")
    else:
        print(f"{'rank':>4}  {'statistic':>9}  {'score':>9}  {'posts':>6}  participant")
        for place, score in enumerate(scores, 1):
            figures = f"{score.statistic:>9.2f}  {score.score:>9.2f}  {score.posts:>6,}"
            caveat = "  (not being read: another language?)" if score.not_being_read else ""
            print(f"{place:>4}  {figures}  {printable(score.participant)}{caveat}")
