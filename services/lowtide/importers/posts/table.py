"""A plain table of posts or diary entries: one row each, with a time and a text."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import PurePath

from lowtide.events.decoding import InvalidRecord

from ..base import ImportOptions, RefusedRow, Source
from ..files import InputFile, PrivateFile, original_bytes
from ..table_files import naming
from ..tabular.cells import NO_VALUE, Ambiguous, BadCell, plain, quoted
from ..tabular.delimited import Header, possible_headers
from ..tabular.periods import PERSON
from ..tabular.times import instant
from .entries import Items, checked_source, post, uncopied
from .post_rows import Clock, PostRow, ambiguous, places, post_rows, time_fault

_PEOPLE = tuple(name for name in PERSON if name not in ("id", "subject", "recordid", "studyid"))
_LOOSE_TEXT = ("message", "comment", "note")  # Staff's own tables have such columns too.
FIELDS = {
    "participant": (*_PEOPLE, "recordid", "studyid", "author", "user", "username", "subject"),
    "id": ("postid", "entryid", "tweetid", "statusid", "id"),
    "time": (
        *("time", "timestamp", "datetime", "createdat", "created", "createdutc", "postedat"),
        *("posted", "published", "posttime", "entrytime"),
    ),
    "date": ("date", "entrydate", "postdate", "diarydate", "day"),
    "revised_at": ("revisedat", "editedat"),
    "title": ("title",),
    "text": (
        *("text", "posttext", "fulltext", "entrytext", "diarytext", "body", "selftext", "content"),
        *("post", "tweet", "entry", "diaryentry", "diary", "journalentry", "journal", *_LOOSE_TEXT),
    ),
}
_KNOWN = frozenset(name for names in FIELDS.values() for name in names)
_TIMES = frozenset((*FIELDS["time"], *FIELDS["date"]))
_PRIVATE_COLUMNS = frozenset(
    {"to", "recipient", "recipientid", "channelurl", "conversationtype"}
    | {"ispubliclink", "sendreplies", "scheduledpostid"}
)
_PRIVATE_FILES = re.compile(r"(?:direct)?messages(?:archive)?\d*|chathistory|drafts|scheduledposts")
_PHONE_COLUMNS = frozenset({"deviceid", "packagename"})  # Notifications have a `text` too.
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)


def _names_people(header: Header) -> bool:
    """Return whether a study made the table, as a column that no archive has shows."""
    return not set(_PEOPLE).isdisjoint(header.names)


def refuse_private(file: InputFile) -> None:
    """Raise `PrivateFile` for a service's table of messages between people, or of drafts."""
    stem = plain(PurePath(file.name).name.partition(".")[0])
    for header in _headers(file):
        texts = set(header.names).intersection(FIELDS["text"])
        if _names_people(header) or texts <= {"note", "comment"}:
            return  # A roster may have `from`, `to` and a note.
        if _PRIVATE_FILES.fullmatch(stem) or _PRIVATE_COLUMNS.intersection(header.names):
            cause = "it holds private messages or drafts, which are never read as posts."
            raise PrivateFile(file.name, cause)
        return


def _headers(file: InputFile) -> Iterator[Header]:
    for header in possible_headers(file.head):
        names = set(header.names)
        if names.intersection(FIELDS["text"]) and names & _TIMES and not names & _PHONE_COLUMNS:
            yield header


def recognise(file: InputFile, options: ImportOptions) -> Source | None:
    """Return the table as posts. Other tables may have a text too, so it is tried after them."""
    for header in _headers(file):
        names = set(header.names) - {""}
        texts = names.intersection(FIELDS["text"])
        if names & _PRIVATE_COLUMNS:
            return None
        is_anyones = names.isdisjoint(FIELDS["participant"]) and not names <= _KNOWN
        if file.found and (is_anyones or texts.issubset(_LOOSE_TEXT)):
            return None
        return checked_source("posts", file, partial(_read, file, header, options))
    return None


def _read(file: InputFile, header: Header, options: ImportOptions) -> Items:
    with naming(file):
        columns = _columns(file, header, options)
        clock = Clock(file, header, columns, options.timezone)
        seen: dict[tuple[str, str, int | None], tuple[int, str]] = {}
        sharing_time = Counter[tuple[str, int]]()
        for row in post_rows(file, header, columns):
            cells = row.cells
            participant = cells.get("participant", options.participant)
            text = _text(row)
            if row.fault or not participant:
                refused = uncopied(row.line, row.fault or "The row names no participant.")
                yield _holding(refused, row, participant, clock) if row.is_aligned else refused
                continue
            if not text:
                continue
            try:
                time, digest = clock.read(cells), _digest(clock.minute(cells), text)
                edited = _given(row, "revised_at")
                revised_at = instant(edited, clock.spelling) if edited else None
            except BadCell as error:
                yield _refused(row, participant, time_fault(error), clock)
                continue
            except Ambiguous as error:
                raise ambiguous(row, error) from None
            name = _given(row, "id") or digest
            if _ROUNDED.fullmatch(name):
                yield _refused(row, participant, "A spreadsheet has rounded the row's id.", clock)
                continue
            line, first = seen.setdefault((participant, name, revised_at), (row.line, digest))
            if first != digest:
                both = f"line {line} and line {row.line} are different posts"
                raise Ambiguous(f"{both} with the id {quoted(name)}; mend or remove the ids")
            if line == row.line:
                if name == digest:
                    # Posts of one time are read by id, and these ids say nothing of their order.
                    sharing_time[participant, time] += 1
                    time += sharing_time[participant, time] - 1
                fields = {"id": name, "time": time, "revised_at": revised_at}
                yield from post(row.line, options, text, participant=participant, **fields)


def _columns(file: InputFile, header: Header, options: ImportOptions) -> dict[str, int]:
    columns = places(header, FIELDS)
    if options.participant is None:
        if "participant" not in columns:
            fix = "add a `participant` column or give --participant"
            raise Ambiguous(f"it names no participant; {fix}")
    elif "participant" in columns and not _names_people(header):
        # One person's handle gives way to their id in the study. Several cannot.
        sound = (row for row in post_rows(file, header, columns) if not row.fault)
        if len({row.cells["participant"] for row in sound} - {""}) > 1:
            name = header.names[columns["participant"]]
            raise Ambiguous(f"its `{name}` column names several people; drop it or --participant")
        del columns["participant"]
    return columns


def _given(row: PostRow, field: str) -> str:
    cell = row.cells.get(field, "")
    return "" if cell.lower() in NO_VALUE else cell


def _digest(minute: int, text: str) -> str:
    """Make an id that depends on neither the row's place nor how the table was saved."""
    words = " ".join(unicodedata.normalize("NFKC", text).split())
    return hashlib.sha256(f"{minute}\n{words}".encode()).hexdigest()[:20]


def _text(row: PostRow) -> str:
    return "\n".join(filter(None, (row.cells.get("title"), row.cells["text"])))


def _refused(row: PostRow, participant: str, reason: str, clock: Clock) -> RefusedRow:
    refusal = InvalidRecord("invalid_row", reason, original_bytes(row.original), participant)
    return _holding(RefusedRow(row.line, refusal), row, participant, clock)


def _holding(
    refused: RefusedRow, row: PostRow, participant: str | None, clock: Clock
) -> RefusedRow:
    """Add the row's post, where possible under the id that it will have once it is mended."""
    text, time = _text(row), None
    name = "" if _ROUNDED.fullmatch(_given(row, "id")) else _given(row, "id")
    try:
        time, name = clock.read(row.cells), name or _digest(clock.minute(row.cells), text)
    except (BadCell, Ambiguous):
        if row.fault:  # It may be the rest of the row above, with words where the id should be.
            return refused
    edited = _given(row, "revised_at")
    return refused.holding(
        participant=participant, id=name, time=time, text=text, revised_at=edited
    )
