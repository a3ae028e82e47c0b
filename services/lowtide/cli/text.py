"""`lowtide text`: train and run SS3 models on files, with no Kafka or Redis."""

from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Train text models and score files of posts.", no_args_is_help=True)

_BATCH = 1000
_NEGATIVE_LABELS = {"control", "negative", "neg", "no", "false", "0", "-1"}


@app.command()
def train(
    file: Annotated[Path, typer.Argument(help="JSON Lines with label and text; .gz works.")],
    out: Annotated[Path, typer.Option(help="Where to write the model.")],
    positive: Annotated[str | None, typer.Option(help="The label that means risk.")] = None,
    negative: Annotated[
        str | None, typer.Option(help="The label to compare it with; others are left out.")
    ] = None,
    sigma: Annotated[float, typer.Option(help="Smoothness.")] = 0.455,
    lambda_: Annotated[float, typer.Option("--lambda", help="Significance.")] = 1.0,
    rho: Annotated[float, typer.Option(help="Sanction.")] = 1.0,
    cutoff: Annotated[
        float, typer.Option(help="Drop values under this share of their category's largest.")
    ] = 0.3,
    raw_cutoff: Annotated[
        bool, typer.Option("--raw-cutoff", help="Compare the cut-off with the values themselves.")
    ] = False,
    min_count: Annotated[
        int, typer.Option(min=1, help="Occurrences a term needs in a category to count there.")
    ] = 2,
    min_documents: Annotated[
        int, typer.Option(min=1, help="Leave terms found in fewer documents out of the file.")
    ] = 1,
) -> None:
    """Train a model with one category per label."""
    import msgspec

    from lowtide.importers.documents import read_documents
    from lowtide.ss3 import training
    from lowtide.ss3.values import Hyperparameters

    chosen = Hyperparameters(sigma, lambda_, rho, cutoff, raw_cutoff, min_count)
    try:
        msgspec.convert(msgspec.to_builtins(chosen), Hyperparameters)
    except msgspec.ValidationError as error:
        raise ValueError(f"An option is out of range: {error}.") from None
    if out.exists() and out.samefile(file):
        raise ValueError(f"--out would overwrite the training file {file}. Choose another name.")

    documents = read_documents(file)
    sides = _choose_sides({document.label for document in documents}, positive, negative)
    if sides:
        documents = [document for document in documents if document.label in sides]
    model = training.train(
        documents, chosen, positive=sides[0] if sides else None, min_documents=min_documents
    )
    model.save(out)

    typer.echo(
        f"Wrote model {model.id} to {out}: {len(documents):,} documents, "
        f"{len(model.values):,} terms with a value, categories {list(model.categories)}."
    )
    if model.positive is None:
        typer.echo("It can score. To raise alerts too, train with --positive and --negative.")
    elif model.calibration is None:
        typer.echo(
            f"{model.positive!r} means risk. The sequential policy cannot use this model: it needs "
            f"{training.FOLDS} or more different documents per category, with words in common."
        )
    else:
        typer.echo(f"{model.positive!r} means risk.")


@app.command()
def score(
    model: Annotated[
        str, typer.Argument(help="A model file, or depression, anorexia or self_harm.")
    ],
    file: Annotated[Path, typer.Argument(help="JSON Lines with text; .gz works.")],
) -> None:
    """Print a JSON object per line, whose `vector` maps each category to its sum."""
    import msgspec

    from lowtide.importers.documents import label_key, read_texts
    from lowtide.ss3.model import STARTER_TASKS, Model
    from lowtide.ss3.scoring import Lexicon

    if Path(model).is_file():
        loaded = Model.load(model)
    elif label_key(model) in STARTER_TASKS:
        loaded = Model.starter(label_key(model))
    else:
        raise ValueError(f"{model} is neither a file nor a task ({', '.join(STARTER_TASKS)}).")

    lexicon = Lexicon([(loaded, category) for category in loaded.categories])
    encoder = msgspec.json.Encoder()
    texts = read_texts(file)
    while batch := list(islice(texts, _BATCH)):
        rows = [
            {"vector": dict(zip(loaded.categories, sums, strict=True))}
            for sums in lexicon.sums(batch).tolist()
        ]
        typer.echo(encoder.encode_lines(rows), nl=False)


def _choose_sides(
    labels: Collection[str], positive: str | None, negative: str | None
) -> tuple[str, str] | None:
    """The (positive, negative) labels, where the options or the labels' own names settle them."""
    from lowtide.importers.documents import label_key

    spelled = {label_key(label): label for label in sorted(labels)}
    if len(spelled) < 2:
        return None
    for name in (positive, negative):
        if name is not None and label_key(name) not in spelled:
            raise ValueError(f"No document has the label {name!r}: found {sorted(labels)}.")

    if positive is None and negative is None:
        negatives = spelled.keys() & _NEGATIVE_LABELS
        if len(spelled) != 2 or len(negatives) != 1:
            return None
    elif negative is not None:
        negatives = {label_key(negative)}
    else:
        negatives = spelled.keys() - {label_key(positive or "")}
    positives = spelled.keys() - negatives if positive is None else {label_key(positive)}
    if len(positives) != 1 or len(negatives) != 1 or positives == negatives:
        raise ValueError(f"Give --positive and --negative, two different ones of {sorted(labels)}.")
    return spelled[positives.pop()], spelled[negatives.pop()]
