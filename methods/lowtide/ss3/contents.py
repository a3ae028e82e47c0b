"""A model as it is stored: gzipped JSON that holds counts, never values or code."""

import gzip
import zlib
from collections import Counter
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from lowtide.ss3.calibration import AnyCalibration, Calibration, LengthCalibration
from lowtide.ss3.languages import language_of
from lowtide.ss3.values import Hyperparameters

FORMAT_VERSION = 2
"""Format 2 reads the writer's own words alone, and weighs a post by its length too."""
FEW_WORDS = 4
MAX_UNPACKED_BYTES = 256 * 2**20

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
_Words = TypeVar("_Words", float, NDArray[np.float64])

_LEAST_KNOWN = 0.6
"""Languages in one script share short words by chance: German has "die", "was" and "in"."""
_LEAST_KNOWN_OF_ANOTHER = 0.9
"""A model that knows this much of a post in another language was trained on that one too."""
_TELLING_WORDS = 100


class Language(NamedTuple):
    """A model's language, and how it judges the posts that `language_of` does not settle."""

    code: str
    """As `language_of` gives it."""
    least_known: float
    """A post is foreign if the model knows a smaller share of its words than this."""
    skips_foreign: bool
    """Whether a foreign post is left out of a reading. Models of format 1 read every post."""

    def shortfall(self, words: _Words, known_words: _Words) -> _Words:
        """How many more known words a post would need. It is foreign if that is over 0."""
        return self.least_known * words - known_words

    def known_words(self, told: str, words: float, in_vocabulary: float) -> float:
        """How many words count as known in a post for which `language_of` gives `told`.

        All do in the model's own language, whatever the slang. In another none do, unless nearly
        all are in the vocabulary.

        >>> [Language("en", 0.6, True).known_words(told, 10, 7) for told in ("en", "de", "")]
        [10, 0, 7]
        """
        if not (told and self.code):
            return in_vocabulary
        if told == self.code:
            return words
        return in_vocabulary if in_vocabulary >= _LEAST_KNOWN_OF_ANOTHER * words else 0


class _Header(msgspec.Struct, frozen=True, tag_field="format", tag="lowtide-ss3"):
    version: int


class Contents(_Header, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A model's stored fields. Defaults are left out, so a new optional field changes no id."""

    categories: Annotated[tuple[str, ...], msgspec.Meta(min_length=2)]
    terms: tuple[str, ...]
    """Sorted, as `tokens.tokenise` spells them."""
    counts: tuple[tuple[_Count, ...], ...]
    """For each category, how often each term occurred in it."""
    hyperparameters: Hyperparameters
    ngrams: Literal[1, 2] = 1
    """2 if bigrams were counted too."""
    min_documents: int = 1
    """Terms found in fewer training documents were dropped: over 1, the counts are incomplete."""
    positive: str | None = None
    """Which of two categories means risk."""
    calibration: Calibration | None = None
    """It is fitted to these counts and hyperparameters, and dropped when they change."""
    length_calibration: LengthCalibration | None = None
    """Format 2 has this in place of `calibration`."""
    other_negatives: tuple[str, ...] = ()
    """Further labels whose documents are counted in the negative category."""
    few_words: Annotated[int, msgspec.Meta(ge=0, le=1000)] = FEW_WORDS
    """Format 2 is calibrated so that a post of no more words is no evidence of risk."""

    def __post_init__(self) -> None:
        if [len(row) for row in self.counts] != [len(self.terms)] * len(self.categories):
            raise ValueError("there must be one count per category and term")
        if self.positive is not None and (
            self.positive not in self.categories or len(self.categories) != 2
        ):
            raise ValueError("the positive category must be one of exactly two")
        if (self.length_calibration if self.version == 1 else self.calibration) is not None:
            raise ValueError("the calibration is of another format")
        if self.length_calibration is not None and not self.length_calibration.controls:
            raise ValueError("the calibration has no ordinary posts")

    @property
    def own_words_only(self) -> bool:
        """Whether texts go through `own_words` before they are split."""
        return self.version > 1

    def word_counts(self) -> dict[str, int]:
        """How often the model has counted each single word."""
        counted = zip(self.terms, zip(*self.counts, strict=True), strict=True)
        return {term: sum(counts) for term, counts in counted if " " not in term}

    def language(self) -> Language:
        """The language of the model's commonest words.

        A model of few texts lacks many words of its own language, so less is asked of it. The
        share of new words to expect is that of the words seen once (Good, 1953).

        >>> terms, counts = ("and", "night", "the", "with"), ((6, 0, 1, 0), (0, 2, 0, 1))
        >>> Contents(2, ("a", "b"), terms, counts, None).language()
        Language(code='en', least_known=0.48, skips_foreign=True)
        """
        counts = Counter(self.word_counts())
        new = [*counts.values()].count(1) / max(counts.total(), 1)
        commonest = " ".join(word for word, _ in counts.most_common(_TELLING_WORDS))
        return Language(language_of(commonest), _LEAST_KNOWN * (1 - new), self.own_words_only)

    def with_calibration(self, calibration: AnyCalibration | None) -> Self:
        """The same counts with another calibration, of their own format, or with none."""
        if isinstance(calibration, Calibration):
            return replace(self, calibration=calibration)
        return replace(self, calibration=None, length_calibration=calibration)

    def category_of(self, label: str) -> str:
        """The category that a label's documents are counted in."""
        if label not in self.other_negatives:
            return label
        return next(each for each in self.categories if each != self.positive)


def read(path: str | PathLike[str]) -> Contents:
    """Read a file that `write` wrote. Raises ValueError for any other, or OSError."""
    try:
        with gzip.open(path) as file:
            data = file.read(MAX_UNPACKED_BYTES + 1)
        if len(data) > MAX_UNPACKED_BYTES:
            raise ValueError(f"{path} unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB.")
        version = msgspec.json.decode(data, type=_Header).version
        if not 1 <= version <= FORMAT_VERSION:
            raise ValueError(
                f"{path} is a model of format {version}, and this Lowtide reads formats 1 to "
                f"{FORMAT_VERSION}. Upgrade Lowtide."
            )
        return msgspec.json.decode(data, type=Contents)
    except (gzip.BadGzipFile, EOFError, zlib.error, msgspec.DecodeError):
        raise ValueError(f"{path} is not a Lowtide text model, or is damaged.") from None


def write(contents: Contents, path: str | PathLike[str]) -> None:
    """Write a model. A file already there is replaced only by a complete one."""
    data = msgspec.json.encode(contents)
    if len(data) > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"The model is over {MAX_UNPACKED_BYTES >> 20} MiB and could not be read back. "
            "Train it with --min-documents 2 or --ngrams 1."
        )
    partial = Path(f"{path}.partial")
    try:
        partial.write_bytes(gzip.compress(data, compresslevel=6, mtime=0))
        partial.replace(path)
    except OSError as error:
        raise OSError(f"The model could not be written to {path}: {error.strerror}.") from None
    finally:
        partial.unlink(missing_ok=True)
