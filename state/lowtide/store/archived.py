"""Which of the archive's files hold a participant's samples and posts.

A file counts only once it is entered here, in the commit that takes its contents out of Redis. So a
pass that is killed or overtaken leaves at most files that nothing refers to, and the next deletes
them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from lowtide.features.participants import Consent

from .reader import Reader
from .table import Hash, Table

DAYS_PER_FILE = 7
"""A stored format. One late sample has a whole file read, and written again."""


class ArchivedFile(Struct, frozen=True):
    name: str
    contents: dict[int, int]
    """Of samples, a checksum of each UTC day as Redis held it. Of posts, under 0, how many had
    been deleted. A pass writes the file again when this no longer fits."""


class _Archived(Table[ArchivedFile]):
    """Under `<sensor>/<first UTC day>` and `posts`, the name of the archive's file."""

    name = "archived"
    type = ArchivedFile
    uncut = "It follows the samples and posts."

    def names(self, hashes: dict[str, Hash]) -> Iterator[str]:
        """Yield the files to which the result of `lifecycle.dump` refers."""
        return (self.decode(raw).name for raw in hashes.get(self.name, {}).values())

    def copy(self, source: Reader, participant: str, consent: Consent) -> dict[str, Any]:
        """What the files hold is in the copy as samples and posts."""
        return {"archive_files": len(self.fields(source, participant))}


ARCHIVED = _Archived()


def first_of_file(day: int) -> int:
    return day - day % DAYS_PER_FILE


def field_of(sensor: str, day: int) -> str:
    """Return the field of the file that holds a sensor's UTC day."""
    return f"{sensor}/{first_of_file(day)}"
