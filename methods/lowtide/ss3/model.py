"""A trained model and its file: gzipped JSON that holds counts, never values or code."""

import gzip
import hashlib
import zlib
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from lowtide.ss3.calibration import Calibration
from lowtide.ss3.values import Hyperparameters, global_values

STARTER_TASKS = ("depression", "anorexia", "self_harm")
FORMAT_VERSION = 1
MAX_UNPACKED_BYTES = 256 * 2**20

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class _Header(msgspec.Struct, frozen=True, tag_field="format", tag="lowtide-ss3"):
    version: int


class Contents(_Header, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A model as it is stored. Defaults are left out, so a new optional field changes no id."""

    categories: Annotated[tuple[str, ...], msgspec.Meta(min_length=2)]
    terms: tuple[str, ...]
    """Sorted, as `tokens.tokenise` spells them."""
    counts: tuple[tuple[_Count, ...], ...]
    """For each category, how often each term occurred in it."""
    hyperparameters: Hyperparameters
    min_documents: int = 1
    """Terms found in fewer training documents were dropped: over 1, the counts are incomplete."""
    positive: str | None = None
    """Which of two categories means risk."""
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        if [len(row) for row in self.counts] != [len(self.terms)] * len(self.categories):
            raise ValueError("there must be one count per category and term")
        if self.positive is not None and (
            self.positive not in self.categories or len(self.categories) != 2
        ):
            raise ValueError("the positive category must be one of exactly two")


class Model:
    """An SS3 model. It never changes, so nothing derived from it goes stale.

    >>> Model.starter("depression").categories
    ('control', 'depression')
    """

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a file that `save` wrote. Raises ValueError for any other, or OSError."""
        try:
            with gzip.open(path) as file:
                data = file.read(MAX_UNPACKED_BYTES + 1)
            if len(data) > MAX_UNPACKED_BYTES:
                raise ValueError(f"{path} unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB.")
            version = msgspec.json.decode(data, type=_Header).version
            if version != FORMAT_VERSION:
                raise ValueError(
                    f"{path} is a model of format {version}, and this Lowtide reads format "
                    f"{FORMAT_VERSION}. Upgrade Lowtide."
                )
            return cls(msgspec.json.decode(data, type=Contents))
        except (gzip.BadGzipFile, EOFError, zlib.error, msgspec.DecodeError) as error:
            raise ValueError(
                f"{path} is not a Lowtide text model, or is damaged: {error}"
            ) from None

    @classmethod
    def starter(cls, task: str) -> Self:
        """The model shipped for `depression`, `anorexia` or `self_harm`."""
        if task not in STARTER_TASKS:
            raise ValueError(f"No starter model for {task!r}: choose {', '.join(STARTER_TASKS)}.")
        return cls.load(Path(__file__).with_name("starters") / f"{task}.ss3")

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model. A file already there is replaced only by a complete one."""
        partial = Path(f"{path}.partial")
        try:
            partial.write_bytes(gzip.compress(msgspec.json.encode(self._contents), mtime=0))
            partial.replace(path)
        except OSError as error:
            raise OSError(f"The model could not be written to {path}: {error.strerror}.") from None
        finally:
            partial.unlink(missing_ok=True)

    @cached_property
    def id(self) -> str:
        """Twelve hex digits that depend on the model's contents alone."""
        # MessagePack has one spelling for each float, which JSON does not promise.
        return hashlib.sha256(msgspec.msgpack.encode(self._contents)).hexdigest()[:12]

    @property
    def categories(self) -> tuple[str, ...]:
        """The categories' names, sorted."""
        return self._contents.categories

    @property
    def positive(self) -> str | None:
        """The category that means risk. Only a model that has one can raise alerts."""
        return self._contents.positive

    @property
    def calibration(self) -> Calibration | None:
        """What the `sequential` policy needs, if training could fit it."""
        return self._contents.calibration

    @cached_property
    def values(self) -> dict[str, tuple[float, ...]]:
        """The global value per category of each term that has any. Do not change it."""
        counts: NDArray[np.int64] = np.array(self._contents.counts, dtype=np.int64).T
        values = global_values(counts, self._contents.hyperparameters)
        return {
            self._contents.terms[row]: tuple(values[row].tolist())
            for row in np.flatnonzero(values.any(axis=1)).tolist()
        }
