"""The one place that opens files."""

from __future__ import annotations

import gzip
import io
import stat
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path

HEAD_LINES = 100
_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK = 1 << 16


class UnreadableFile(ValueError):
    """A file that cannot be opened, recognised or read without guessing."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"Cannot read {name}: {cause}")


def original_bytes(text: str) -> bytes:
    """Return what the file held for lines from `InputFile.lines`, less the last line ending."""
    return text.rstrip("\r\n").encode(errors="surrogateescape")


class InputFile:
    """A file, plain or gzipped, that can be read many times. It is open only while it is read."""

    def __init__(self, path: Path) -> None:
        """Raise `UnreadableFile` unless `path` is a regular file and, if gzipped, is whole."""
        self.name = str(path)
        self.position = 0
        self._path = path
        with self._explaining_errors():
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise UnreadableFile(self.name, "it is a folder or a pipe; name a file.")
            self.size = status.st_size
            with path.open("rb") as disk:
                self._gzipped = disk.read(2) == _GZIP_MAGIC
            if self._gzipped:
                # A download that was cut short should fail now, not after half of it is sent.
                with gzip.open(path) as content:
                    while content.read(_CHUNK):
                        pass

    @cached_property
    def head(self) -> list[str]:
        """The first lines, by which the file is recognised."""
        with closing(self.lines(track=False)) as lines:
            return list(islice(lines, HEAD_LINES))

    def lines(self, *, track: bool = True) -> Generator[str]:
        """Yield each line with its ending. With `track`, `position` follows.

        Bytes that are not UTF-8 come through as surrogates, so that they spoil one row at most.
        """
        with self._explaining_errors(), self._path.open("rb") as disk:
            content = gzip.GzipFile(fileobj=disk) if self._gzipped else disk
            with io.TextIOWrapper(content, "utf-8-sig", "surrogateescape", newline="") as text:
                while chunk := text.readlines(_CHUNK):
                    if track:
                        self.position = disk.tell()
                    yield from chunk

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            cause = "the gzip data is damaged or cut short; copy the file again."
            raise UnreadableFile(self.name, cause) from error
        except OSError as error:
            raise UnreadableFile(self.name, f"{error.strerror or error}.") from error
