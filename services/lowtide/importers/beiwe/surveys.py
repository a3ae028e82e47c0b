"""Turns a Beiwe survey's answers into a row under its questions, for the reader of questionnaires.

Free text is left out, so that no dead letter can hold it.
"""

from __future__ import annotations

import csv
import io
import re
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

from msgspec import structs

from lowtide.config.instruments import INSTRUMENTS
from lowtide.config.study import Study

from ..base import ImportOptions, Source
from ..batches import name_sender
from ..devices import device_sender
from ..files import InputFile, Member, UnreadableFile
from ..study import labels
from ..study.questions import with_sample_named
from ..tabular.cells import plain
from ..tabular.delimited import Header, possible_headers, rows
from .layout import TIME_IN_NAME, beiwe_id, participant_of

_HEADER = ["questionid", "questiontype", "questiontext", "questionansweroptions", "answer"]
_ANDROID_RADIO = "radiobuttonquestion"
_SCORED = frozenset({"radiobutton", "slider", _ANDROID_RADIO, "sliderquestion"})
_LEAST_OPTION = re.compile(r"(?:\[|min = )([01]);")
_NO_ANSWER = frozenset({"NO_ANSWER_SELECTED", "NOT_PRESENTED"})


class _Answer(NamedTuple):
    """An answer as an option's text and as its place, which older Android apps write instead.

    Either is None if it cannot be that.
    """

    question: str
    as_text: str | None
    as_place: str | None
    written: str
    may_be_shifted: bool = False
    """Whether an option seems split at a comma, which would move the places after it."""


def is_response(file: InputFile) -> bool:
    """Return whether the file has the header of `survey_answers`."""
    return _header(file) is not None


def recognise(file: InputFile, options: ImportOptions) -> Source | None:
    """Return one response as labels, if its questions are those of a questionnaire."""
    if (header := _header(file)) is None:
        return None
    if not (named := TIME_IN_NAME.match(PurePath(file.name).name)):
        cause = "only its name gives the time of a Beiwe survey; give it back its original name."
        raise UnreadableFile(file.name, cause)
    scored = [
        [*map(str.strip, cells[1:5])]
        for _, cells, _ in rows(file.lines(), header)
        if len(cells) >= len(_HEADER) and plain(cells[1]) in _SCORED
    ]
    answers = [_answer(*cells) for cells in scored]
    options = _with_first_code(options, [listed for _, _, listed, _ in scored])
    texts, places = [each.as_text for each in answers], [each.as_place for each in answers]
    said = [each.written for each in answers] if None in places else places
    whose = participant_of(file, "survey_answers", options)
    table = io.StringIO()
    csv.writer(table).writerows(
        [
            ["participant", "time", *with_sample_named([each.question for each in answers])],
            [whose, "{}T{}:{}:{}Z".format(*named.groups()), *said],
        ]
    )
    content = table.getvalue().encode()
    member = Member(file.name, len(content), len(content), partial(io.BytesIO, content))
    source = labels.recognise(InputFile(member, found=file.found), options)
    is_unclear = (None not in texts and texts != places) or any(a.may_be_shifted for a in answers)
    if source and None not in places and is_unclear:
        cause = "its answers may be places in the lists of options, and then have two readings"
        raise UnreadableFile(file.name, f"{cause}; send them as a table of questionnaires.")
    if source and options.devices and (phone := beiwe_id(file, "survey_answers", options)):
        read, sender = source.read, device_sender(phone)
        return replace(source, read=lambda: (name_sender(each, sender) for each in read()))
    return source


def _with_first_code(options: ImportOptions, listed: list[str]) -> ImportOptions:
    """One response is too few to show its codes, but its lists of options state them."""
    least = {int(match[1]) for match in map(_LEAST_OPTION.match, listed) if match}
    if len(least) != 1:
        return options
    study = options.study or Study()
    codes = dict.fromkeys(INSTRUMENTS, min(least)) | study.labels.first_codes
    settings = structs.replace(study.labels, first_codes=codes)
    return replace(options, study=structs.replace(study, labels=settings))


def _header(file: InputFile) -> Header | None:
    return next((each for each in possible_headers(file.head[:1]) if each.names == _HEADER), None)


def _answer(kind: str, question: str, listed: str, written: str) -> _Answer:
    question = question.replace(";", ",")  # The apps write each comma as a semicolon.
    written = "" if written in _NO_ANSWER else written
    if plain(kind) != _ANDROID_RADIO or not written:
        return _Answer(question, written, written, written)
    options = [option.strip() for option in listed.strip("[]").split(";")]
    by_place = {str(place): option for place, option in enumerate(options)}
    as_text = written if written in options else None
    has_fragment = options[0][:1].isupper() and any(each[:1].islower() for each in options)
    return _Answer(question, as_text, by_place.get(written), written, has_fragment)
