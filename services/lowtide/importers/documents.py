"""Texts for training and scoring: JSON Lines with `label` and `text`, gzipped or not."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from lowtide.ss3.training import Document

MAX_LINE_CHARACTERS = 10_000_000


def label_key(label: str) -> str:
    """What two spellings of one label have in common.

    Letter case is ignored, and spaces, hyphens and underscores between words are alike.
    """
    # A leading hyphen is a sign: 1 and -1 are two labels.
    first, rest = label.strip()[:1], label.strip()[1:]
    return "_".join((first + rest.replace("-", " ").replace("_", " ")).casefold().split())


def read_documents(path: Path) -> list[Document]:
    """Every labelled text. Labels with one `label_key` all take the first spelling in the file.

    Raises ValueError, naming the line, for one that cannot be used.
    """
    spellings: dict[str, str] = {}
    documents = []
    for number, text, value in _rows(path):
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        label = str(value).lower() if isinstance(value, bool) else str(value).strip()
        if not isinstance(value, str | int) or not label:
            raise ValueError(f'{path}, line {number}: "label" must be a name or a whole number.')
        documents.append(Document(spellings.setdefault(label_key(label), label), text))
    return documents


def read_texts(path: Path) -> Iterator[str]:
    """The text of each line that is not blank, read as it is needed. Labels are optional."""
    return (text for _, text, _ in _rows(path))


def _rows(path: Path) -> Iterator[tuple[int, str, object]]:
    decoder = msgspec.json.Decoder(dict[str, object])
    for number, line in enumerate(_lines(path), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise ValueError(f"{path}, line {number}: over {MAX_LINE_CHARACTERS:,} characters.")
        if line.isspace():
            continue
        try:
            row = {key.strip().lower(): value for key, value in decoder.decode(line).items()}
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(
                f"{path}, line {number}: each line must be one JSON object, such as "
                f'{{"label": "control", "text": "..."}} ({error}).'
            ) from None
        text = row.get("text")
        if not isinstance(text, str):
            raise ValueError(f'{path}, line {number}: "text" is missing or is not a string.')
        yield number, text, row.get("label")


def _lines(path: Path) -> Iterator[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            while line := file.readline(MAX_LINE_CHARACTERS + 1):
                yield line
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a complete gzip file: {error}.") from None
