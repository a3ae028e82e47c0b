"""Counts terms in labelled documents, adds to counts, and splits documents into folds."""

import itertools
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress, repeat
from typing import Literal

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from lowtide.ss3.contents import FORMAT_VERSION, Contents
from lowtide.ss3.labels import Document, respell
from lowtide.ss3.own_words import own_words
from lowtide.ss3.tokens import tokenise
from lowtide.ss3.values import Hyperparameters

FOLDS = 5


def count(
    documents: Sequence[Document],
    hyperparameters: Hyperparameters,
    ngrams: int,
    min_documents: int,
    positive: str | None,
    other_negatives: Sequence[str] = (),
) -> Contents:
    """Return an uncalibrated model of the documents, whose order does not matter.

    Raises ValueError for fewer than two categories, no terms, or a setting out of range.
    """
    if ngrams not in (1, 2):
        raise ValueError(f"ngrams must be 1 for words, or 2 for bigrams too, and is {ngrams}.")
    length: Literal[1, 2] = 1 if ngrams == 1 else 2
    categories = tuple(sorted({document.label for document in documents} - {*other_negatives}))
    if len(categories) < 2:
        found = f"only {categories[0]!r}" if categories else "no documents"
        raise ValueError(f"Training needs at least two categories, and found {found}.")
    if positive is not None and (positive not in categories or len(categories) != 2):
        raise ValueError(
            f"The positive category {positive!r} must be one of exactly two, and the documents "
            f"have {', '.join(categories)}."
        )
    blank = Contents(
        version=FORMAT_VERSION,
        categories=categories,
        terms=(),
        counts=((),) * len(categories),
        hyperparameters=hyperparameters.checked(),
        ngrams=length,
        min_documents=max(min_documents, 1),
        positive=positive,
        other_negatives=tuple(sorted(other_negatives)),
    )
    contents = recount(blank, documents)
    if not contents.terms:
        enough = f"{min_documents} or more texts" if min_documents > 1 else "any text"
        raise ValueError(f"There is nothing to learn: no word is in {enough}.")
    return contents


def recount(template: Contents, documents: Sequence[Document]) -> Contents:
    """Count these documents alone under `template`'s settings. They must be of its categories."""
    terms, (table,) = _tally(template, [documents])
    return _with_table(template, terms, table)


def held_out(
    template: Contents, documents: Sequence[Document], k: int
) -> Iterator[tuple[Contents, list[Document]]]:
    """Yield each of k folds after the `recount` of the others. Each document is read once.

    The folds share out each category evenly, whatever the order.
    """
    # Copies of a post in different folds would be scored by a model that has seen them.
    distinct = sorted(set(documents))
    parts = [distinct[fold::k] for fold in range(k)]
    terms, tables = _tally(template, parts)
    total = tables.sum(axis=0)
    for fold, table in zip(parts, tables, strict=True):
        yield _with_table(template, terms, total - table), fold


def _tally(
    template: Contents, parts: Sequence[Sequence[Document]]
) -> tuple[list[str], NDArray[np.int64]]:
    """Return the sorted terms, and for each part a table with a column for each of them.

    Its rows are the term's count in each category, and then the documents that have the term.
    """
    numbers: defaultdict[bytes, int] = defaultdict(itertools.count().__next__)
    found = [[array("i") for _ in range(len(template.categories) + 1)] for _ in parts]
    for part, rows in zip(parts, found, strict=True):
        for label, text in part:
            own = [*map(numbers.__getitem__, _terms(template, text))]
            rows[template.categories.index(template.category_of(label))].fromlist(own)
            rows[-1].extend(set(own))
    terms = sorted(numbers)
    order = np.fromiter(map(numbers.__getitem__, terms), np.intp, len(terms))
    tables = np.empty((len(parts), len(template.categories) + 1, len(terms)), np.int64)
    for part_number, row in np.ndindex(tables.shape[:2]):
        tables[part_number, row] = np.bincount(found[part_number][row], minlength=len(terms))[order]
    return [*map(bytes.decode, terms)], tables


def _with_table(template: Contents, terms: Sequence[str], table: NDArray[np.int64]) -> Contents:
    kept = table[-1] >= template.min_documents
    return replace(
        template.with_calibration(None),
        terms=tuple(compress(terms, kept.tolist())),
        counts=tuple(map(tuple, table[:-1, kept].tolist())),
    )


def add(contents: Contents, documents: Sequence[Document]) -> Contents:
    """Return an uncalibrated model with these documents' counts added.

    A third category leaves it with no positive one. Raises ValueError if it is pruned.
    """
    if contents.min_documents > 1:
        raise ValueError(
            f"This model cannot learn more: it was pruned to terms in {contents.min_documents} or "
            "more documents, so its counts are incomplete. Train on all the documents at once, or "
            "keep a model trained without --min-documents."
        )
    if not documents:
        raise ValueError("There are no documents to add.")
    known = [term.encode() for term in contents.terms]
    counts = {
        category: Counter(dict(zip(known, row, strict=True)))
        for category, row in zip(contents.categories, contents.counts, strict=True)
    }
    for label, text in respell(documents, contents.categories + contents.other_negatives):
        counts.setdefault(contents.category_of(label), Counter()).update(_terms(contents, text))
    if len(counts) > 2:
        contents = replace(contents, positive=None, other_negatives=())
    categories, terms = tuple(sorted(counts)), sorted(set().union(*counts.values()))
    return replace(
        contents.with_calibration(None),
        categories=categories,
        terms=tuple(term.decode() for term in terms),
        counts=tuple(tuple(map(counts[each].get, terms, repeat(0))) for each in categories),
    )


def _terms(template: Contents, text: str) -> list[bytes]:
    return tokenise(own_words(text) if template.own_words_only else text, template.ngrams)
