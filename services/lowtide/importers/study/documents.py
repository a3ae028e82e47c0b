"""Texts for training and scoring: JSON Lines, a table, or a folder as PySS3 lays them out."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from lowtide.invalid import msgspec_fault
from lowtide.ss3.labels import Document, label_name, respell

from ..files import InputFile, UnreadableFile, naming
from ..folders import files_in, holds_files
from ..tabular.cells import plain
from ..tabular.delimited import Header, find_column, possible_headers, whole_rows
from ..workbooks import only_sheet

_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")
_TEXT_COLUMNS = ("text", "document", "post", "body", "content")
_LABEL_COLUMNS = ("label", "category", "class")

_Row = tuple[str, str, object]
"""Where it was found, its text and its label."""


def read_documents(*paths: Path) -> list[Document]:
    """Every labelled text. Labels with one `label_key` all take the first spelling found.

    Raises ValueError, naming the line, for one that cannot be used.
    """
    documents = []
    for path in paths:
        for place, text, label in _rows(path, labelled=True):
            try:
                documents.append(Document(label_name(label), text))
            except ValueError:
                raise ValueError(f'{place}: "label" must be a name or a whole number.') from None
    return list(respell(documents))


def read_texts(path: Path) -> Iterator[str]:
    """The text of each document, read as it is needed. Labels are optional."""
    return (text for _, text, _ in _rows(path, labelled=False))


def read_unlabelled(path: Path) -> Iterator[tuple[str, object]]:
    """Each text, with its label if it has one. Plain text is taken too, as a post on each line."""
    if holds_files(path) or {*_TABLE_SUFFIXES, ".json", ".xlsx"} & {*map(str.lower, path.suffixes)}:
        return (row[1:] for row in _rows(path, labelled=False))
    file = InputFile(path)
    first = next((line.strip() for line in file.lines() if line.strip()), "")
    # A post may begin with a bracket, and a later one may look like a table's header.
    with suppress(UnreadableFile):
        if first.startswith("{") or _header(file, first, labelled=False).line == 1:
            return (row[1:] for row in _file_rows(file, labelled=False))
    return ((line.strip(), None) for line in file.lines() if line.strip())


def _rows(path: Path, *, labelled: bool) -> Iterator[_Row]:
    if holds_files(path):
        return _folder_rows(path, labelled=labelled)
    return _file_rows(only_sheet(InputFile(path)), labelled=labelled)


def _file_rows(file: InputFile, *, labelled: bool) -> Iterator[_Row]:
    first = next((line.strip() for line in file.lines() if line.strip()), "{")
    if first.startswith(("{", "[")):
        return _json_rows(file)
    return _table_rows(file, _header(file, first, labelled=labelled))


def _json_rows(file: InputFile) -> Iterator[_Row]:
    decoder = msgspec.json.Decoder(dict[str, object])
    for number, line in enumerate(file.lines(), 1):
        if line.isspace():
            continue
        place = f"{file.name}, line {number}"
        try:
            row = {key.strip().lower(): value for key, value in decoder.decode(line).items()}
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(
                f"{place}: each line must be one JSON object, such as "
                f'{{"label": "control", "text": "..."}} ({msgspec_fault(error, decoder.type)}).'
            ) from None
        text = row.get("text")
        if not isinstance(text, str):
            raise ValueError(f'{place}: "text" is missing or is not a string.')
        yield place, text, row.get("label")


def _header(file: InputFile, first: str, *, labelled: bool) -> Header:
    for header in possible_headers(file.head):
        has_label = find_column(header.names, _LABEL_COLUMNS) is not None
        if find_column(header.names, _TEXT_COLUMNS) is not None and (has_label or not labelled):
            return header
    if not labelled and plain(first) in _TEXT_COLUMNS:
        line = next(number for number, line in enumerate(file.head, 1) if line.strip())
        return Header(line, "\0", [plain(first)])  # One column: nothing separates cells.
    columns = "the columns `label` and `text`" if labelled else "a column `text`"
    raise UnreadableFile(file.name, f"it is neither JSON Lines nor a table with {columns}.")


def _table_rows(file: InputFile, header: Header) -> Iterator[_Row]:
    text, label = (
        find_column(header.names, _TEXT_COLUMNS),
        find_column(header.names, _LABEL_COLUMNS),
    )
    width = header.width
    with naming(file):
        for number, cells, _ in whole_rows(file.lines(), header):
            place = f"{file.name}, line {number}"
            # Either would silently cut a text short, or make a category of the rest of one.
            if len(cells) < width or "".join(cells[width:]).strip():
                raise ValueError(
                    f"{place}: {len(cells)} cells under {width} columns. A text that holds "
                    f"{header.separator!r} or a line break must be in double quotes, with its own "
                    "quotes doubled."
                )
            found = dict[int | None, str](enumerate(cells))
            yield place, found[text].strip(), found.get(label)


def _folder_rows(folder: Path, *, labelled: bool) -> Iterator[_Row]:
    """A folder per category with a file per document, or a file per category with one per line."""
    files = [(Path(file.name).relative_to(folder).parts, file) for file in files_in(folder)]
    if folder.is_file() and len({parts[0] for parts, _ in files}) == 1 and files[0][0][1:]:
        files = [(parts[1:], file) for parts, file in files]  # The folder that was zipped.
    if any(parts[1:] for parts, _ in files):
        for parts, file in files:
            if parts[1:]:
                yield file.name, "".join(file.lines()), parts[0]
        return
    for (name,), file in files:
        label = Path(name.removesuffix(".gz")).stem
        if Path(name.removesuffix(".gz")).suffix.lower() in _TABLE_SUFFIXES:
            yield from _file_rows(file, labelled=labelled)
        else:
            yield from ((file.name, line.strip(), label) for line in file.lines() if line.strip())
