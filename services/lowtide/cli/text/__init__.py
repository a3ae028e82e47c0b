"""`lowtide text`: trains and runs text models. Only `rank` needs a running study."""

import typer

from . import evaluation, scoring, training

app = typer.Typer(help="Train text models and score files of posts.", no_args_is_help=True)
for _command in (
    training.train,
    training.update,
    training.calibrate,
    training.tune,
    scoring.score,
    scoring.top,
    scoring.explain,
    scoring.rank,
    evaluation.evaluate,
    evaluation.questionnaire,
    evaluation.documents,
):
    app.command()(_command)
