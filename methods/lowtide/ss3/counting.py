"""Counts terms in labelled documents, adds to counts, and splits documents into folds."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, repeat
from typing import Literal

import numpy as np
from msgspec.structs import replace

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
    counts, documents_with = _tally(template, documents)
    kept = [term for term, found in documents_with.items() if found >= template.min_documents]
    return _with_counts(template, counts, sorted(kept))


def held_out(
    template: Contents, documents: Sequence[Document], k: int
) -> Iterator[tuple[Contents, list[Document]]]:
    """Yield each of k folds after the `recount` of the others. Each document is read once.

    The folds share out each category evenly, whatever the order.
    """
    # Copies of a post in different folds would be scored by a model that has seen them.
    distinct = sorted(set(documents))
    parts = [distinct[fold::k] for fold in range(k)]
    tallies = [_tally(template, fold) for fold in parts]
    in_all_folds: Counter[bytes] = Counter()
    for _, documents_with in tallies:
        in_all_folds.update(documents_with)
    terms = sorted(term for term, found in in_all_folds.items() if found >= template.min_documents)
    # By fold: the counts of each category, and then the documents that have each term.
    tables = np.array(
        [
            [[*map(row.get, terms, repeat(0))] for row in (*counts.values(), documents_with)]
            for counts, documents_with in tallies
        ],
        np.int64,
    )
    names, blank = [term.decode() for term in terms], template.with_calibration(None)
    for fold, rest in zip(parts, tables.sum(axis=0) - tables, strict=True):
        kept = rest[-1] >= template.min_documents
        rows = tuple(map(tuple, rest[:-1, kept].tolist()))
        yield replace(blank, terms=tuple(compress(names, kept.tolist())), counts=rows), fold


def _tally(
    template: Contents, documents: Sequence[Document]
) -> tuple[dict[str, Counter[bytes]], Counter[bytes]]:
    """How often each term occurs in each category, and in how many documents."""
    counts: dict[str, Counter[bytes]] = {category: Counter() for category in template.categories}
    documents_with: Counter[bytes] = Counter()
    for label, text in documents:
        terms = _terms(template, text)
        counts[template.category_of(label)].update(terms)
        documents_with.update(set(terms))
    return counts, documents_with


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
    return _with_counts(contents, counts, sorted(set().union(*counts.values())))


def _terms(template: Contents, text: str) -> list[bytes]:
    return tokenise(own_words(text) if template.own_words_only else text, template.ngrams)


def _with_counts(
    template: Contents, counts: Mapping[str, Counter[bytes]], terms: Sequence[bytes]
) -> Contents:
    categories = tuple(sorted(counts))
    return replace(
        template.with_calibration(None),
        categories=categories,
        terms=tuple(term.decode() for term in terms),
        counts=tuple(tuple(map(counts[each].get, terms, repeat(0))) for each in categories),
    )
