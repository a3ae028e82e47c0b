"""Labels as people write them, and which of them means risk."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

_NEGATIVE_LABELS = {"control", "negative", "neg", "no", "false", "0", "-1"}


class Document(NamedTuple):
    """A text and its category."""

    label: str
    text: str


def label_name(value: object) -> str:
    """A label as text: 1, 1.0 and "1.0" are all "1". Raises ValueError for what is no label."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    name = str(value).strip()
    if whole := re.fullmatch(r"(-?\d+)(?:[.,]0+)?", name):
        return whole[1]
    if not isinstance(value, str) or not name:
        raise ValueError(f"A label must be a name or a whole number, not {value!r:.40}.")
    return name


def label_key(label: str) -> str:
    """What two spellings of one label have in common.

    Letter case, Unicode's forms of a letter and a closing full stop are ignored. Spaces, hyphens
    and underscores between words are alike.
    """
    label = unicodedata.normalize("NFKC", label).strip().removesuffix(".")
    # A leading hyphen is a sign: 1 and -1 are two labels.
    first, rest = label[:1], label[1:]
    return "_".join((first + rest.replace("-", " ").replace("_", " ")).casefold().split())


def respell(documents: Iterable[Document], known: Iterable[str] = ()) -> Iterator[Document]:
    """Give labels with one `label_key` one spelling: that in `known`, or else the first."""
    spellings = {label_key(label): label for label in known}
    for label, text in documents:
        yield Document(spellings.setdefault(label_key(label), label), text)


def find_label(name: object, labels: Collection[str]) -> str:
    """The one of `labels` that `name` spells. Raises ValueError if there is none."""
    for label in labels:
        if label_key(label) == label_key(label_name(name)):
            return label
    raise ValueError(f"No document has the label {name!r}: found {sorted(labels)}.")


def implied_positive(labels: Collection[str]) -> str | None:
    """Of two labels, the one beside `control`, `0` or the like.

    >>> implied_positive(["Control", "low"]), implied_positive(["cats", "dogs"])
    ('low', None)
    """
    others = [label for label in labels if label_key(label) not in _NEGATIVE_LABELS]
    return others[0] if (len(labels), len(others)) == (2, 1) else None
