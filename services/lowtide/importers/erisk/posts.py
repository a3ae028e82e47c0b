"""eRisk's XML: one file per subject, or per chunk of a subject's writings."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import NamedTuple
from xml.sax import ContentHandler, SAXParseException
from xml.sax.xmlreader import AttributesImpl
from zoneinfo import ZoneInfo

from defusedxml import DefusedXmlException
from defusedxml.sax import make_parser

from lowtide.events.decoding import InvalidRecord, decode, encode
from lowtide.events.inputs import Event

from ..base import ImportOptions, RefusedRow, Source
from ..files import InputFile, UnreadableFile
from ..tabular.cells import Ambiguous, BadCell, Spelling
from ..tabular.times import instant, is_day_first, time_unit

_LINES_PER_FEED = 1000
_FIELDS = ("ID", "TITLE", "DATE", "TEXT")


class _Writing(NamedTuple):
    line: int
    date: str
    text: str


def recognise(file: InputFile, options: ImportOptions) -> Source | None:
    """Return XML as posts. It is checked whole now, so that a broken file sends nothing."""
    start = "".join(file.head).lstrip()
    if not start.upper().startswith(("<?XML", "<!", "<INDIVIDUAL")):
        return None
    if file.found and "<INDIVIDUAL" not in start.upper():  # Exports hold other XML, and HTML.
        return None
    for _ in _read(file, options, track=False):
        pass
    return Source("eRisk posts", file, partial(_read, file, options, track=True))


def _read(file: InputFile, options: ImportOptions, *, track: bool) -> Iterator[Event | RefusedRow]:
    subject, writings = _parse(file, track)
    day_first = is_day_first(writing.date for writing in writings)
    unit = time_unit(writing.date for writing in writings)
    spelling = Spelling(ZoneInfo(options.timezone), day_first=day_first, time_unit=unit)
    seen: Counter[str] = Counter()
    for line, date, text in writings:
        message: dict[str, object] = {"type": "post", "participant": subject, "text": text}
        # eRisk gives no ids. These depend on neither the file's order nor its split into chunks.
        digest = hashlib.sha256(f"{date}\n{text}".encode()).hexdigest()[:16]
        seen[digest] += 1
        message["id"] = f"{digest}-{seen[digest]}"
        try:
            message["time"] = instant(date, spelling)
        except Ambiguous as error:
            raise UnreadableFile(file.name, f"line {line}: {error}.") from None
        except BadCell as error:
            original = encode({**message, "time": date})
            refusal = InvalidRecord("bad_time", f"`DATE` {error}.", original, subject)
            yield RefusedRow(line, refusal).holding(**message)
            continue
        event, refusals = decode(encode(message), options.now_ms)
        if event is not None:
            yield event
        for refusal in refusals:
            yield RefusedRow(line, refusal)


def _parse(file: InputFile, track: bool) -> tuple[str, list[_Writing]]:
    subject = _Subject(file.name)
    try:
        with closing(file.lines(track=track)) as lines:
            while chunk := "".join(islice(lines, _LINES_PER_FEED)):
                subject.parser.feed(chunk.encode(errors="surrogateescape"))
        subject.parser.close()
    except DefusedXmlException:
        cause = "it declares XML entities or refers to other files, which eRisk's files never do."
        raise UnreadableFile(file.name, cause) from None
    except SAXParseException as error:
        cause = f"line {error.getLineNumber()} is not well-formed XML: {error.getMessage()}."
        raise UnreadableFile(file.name, cause) from None
    except LookupError:
        raise UnreadableFile(file.name, "its encoding is unknown; save it in UTF-8.") from None
    if len(subject.ids) != 1 or not subject.ids[0]:
        raise UnreadableFile(file.name, "it must name one subject, in one `ID`.")
    return subject.ids[0], subject.writings


class _Subject(ContentHandler):
    """Collects what is fed to `parser`. SAX, unlike a tree, knows the line of each writing."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.ids: list[str] = []
        self.writings: list[_Writing] = []
        self.parser = make_parser()
        self.parser.setContentHandler(self)
        self._name = name
        self._line = 0
        self._fields: dict[str, str] = {}
        self._characters: list[str] = []

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        tag = name.upper()
        if not self._line and tag != "INDIVIDUAL":
            raise UnreadableFile(self._name, "it is XML, but eRisk's starts with `INDIVIDUAL`.")
        if tag in ("INDIVIDUAL", "WRITING"):
            self._line, self._fields = self.parser.getLineNumber(), {}
        elif tag in _FIELDS:
            self._characters = []

    def characters(self, content: str) -> None:
        self._characters.append(content)

    def endElement(self, name: str) -> None:
        tag, fields = name.upper(), self._fields
        if tag in _FIELDS:
            fields[tag] = "".join(self._characters).strip()
        if tag == "ID":
            self.ids.append(fields[tag])
        elif tag == "WRITING":
            # The line break keeps the title a sentence of its own.
            text = "\n".join(filter(None, (fields.get("TITLE"), fields.get("TEXT"))))
            self.writings.append(_Writing(self._line, fields.get("DATE", ""), text))
