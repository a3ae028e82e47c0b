"""The archive: each participant's samples and posts, as Parquet files in a folder or object store.

This package knows files and their format. Which files count is recorded in Redis, by
`store/archived.py`. A participant's file is never changed: a new one takes its place.
"""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit


class ArchiveError(OSError):
    """Raised when the archive cannot be reached, is another study's, or lacks a file."""


def sync(path: os.PathLike[str]) -> None:
    """Write a file's contents, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Archive:
    """Files under a path, or under a URI that `pyarrow.fs` opens. Names are relative, with slashes.

    Calls block, may come from any thread, and raise ArchiveError.
    """

    def __init__(self, location: str, noun: str = "archive") -> None:
        from pyarrow import fs  # It would slow the start of commands that never read the archive.

        self._noun = noun
        if urlsplit(location).password:
            raise ArchiveError("LOWTIDE_ARCHIVE holds a secret. Give it in the store's variables.")
        self.location = location if "://" in location else str(Path(location).absolute())
        with self._explaining("opened"):
            self._files, self._root = fs.FileSystem.from_uri(self.location)
        self.folder = Path(self._root) if isinstance(self._files, fs.LocalFileSystem) else None
        """Where it is on this machine, unless it is in an object store."""

    def has(self, name: str) -> bool:
        with self._explaining("read"):
            return bool(self._files.get_file_info(self._path(name)).is_file)

    def names(self, folder: str = "") -> list[str]:
        """Return the names of all files in or under a folder, drafts included."""
        from pyarrow import fs

        selector = fs.FileSelector(self._path(folder), allow_not_found=True, recursive=True)
        with self._explaining("read"):
            found = self._files.get_file_info(selector)
        return sorted(info.path.removeprefix(f"{self._root}/") for info in found if info.is_file)

    @contextmanager
    def reading(self, name: str) -> Iterator[Any]:
        """Yield a file to read and seek in. A damaged one raises as a missing one does."""
        with self._explaining("read", name), self._files.open_input_file(self._path(name)) as file:
            yield file

    def read(self, name: str) -> bytes:
        with self.reading(name) as file:
            return bytes(file.read())

    @contextmanager
    def writing(self, name: str) -> Iterator[Any]:
        """Yield a stream. If the block ends well, all of it is stored for good under `name`."""
        path = PurePosixPath(self._path(name))
        # Readers of a folder of Parquet files pass over names that begin with a dot.
        draft = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
        with self._explaining("written"):
            if self.folder and not Path(path.parent).is_dir():
                self._make_folder(Path(path.parent))
            stream = self._files.open_output_stream(str(draft), compression=None)
        try:
            with stream:
                yield stream
            with self._explaining("written"):
                self._sync(draft)
                self._files.move(str(draft), str(path))
                self._sync(path.parent)
        except BaseException:
            with suppress(OSError):
                self._files.delete_file(str(draft))
            raise

    def write(self, name: str, content: Any) -> None:
        with self._explaining("written"), self.writing(name) as stream:
            stream.write(content)

    def delete(self, name: str) -> None:
        """Delete a file if it is there, and its folder if that leaves it empty."""
        with self._explaining("written"), suppress(FileNotFoundError):
            self._files.delete_file(self._path(name))
        if self.folder:
            with suppress(OSError):
                (self.folder / name).parent.rmdir()

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}".rstrip("/")

    def _make_folder(self, folder: Path) -> None:
        if not folder.parent.is_dir():
            self._make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        self._sync(folder.parent)

    def _sync(self, path: os.PathLike[str]) -> None:
        if self.folder:  # An object store has the bytes once it has answered.
            sync(path)

    @contextmanager
    def _explaining(self, done: str, name: str = "") -> Iterator[None]:
        from pyarrow import ArrowException

        try:
            yield
        except ArchiveError:
            raise
        except (OSError, ArrowException) as error:
            what = f"{name} in the {self._noun}" if name else f"The {self._noun}"
            cause = os.strerror(code) if (code := getattr(error, "errno", 0)) else error
            raise ArchiveError(f"{what} at {self.location} cannot be {done}: {cause}.") from None
