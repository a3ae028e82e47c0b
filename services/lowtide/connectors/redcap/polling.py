"""Reads the named fields of every record on each poll, and yields what has changed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import msgspec

from lowtide.config import Connections
from lowtide.config.study import Study
from lowtide.events.decoding import InvalidRecord
from lowtide.events.inputs import Enrolment, Label
from lowtide.importers.study.redcap_records import RedcapReader, Row
from lowtide.service import batched
from lowtide.store.links import SentItems

from ..connector import NeedsAttention, Page, PollError, ServiceDown
from .api import Api, Rows, fields_to_request
from .changes import Changes, digest

PEOPLE_PER_PAGE = 100


class _Cursor(msgspec.Struct, array_like=True):
    ownerless: str = ""
    """A digest of the faults of records with no participant, which are reported once."""
    done: int = 0
    """How many participants this pass has read. After a deletion, one may wait for the next."""


class Redcap:
    """A `StudyConnector`. It finds changes by fingerprint, so it needs no clock of the server's."""

    def __init__(self, study: Study, connections: Connections) -> None:
        """Raise ValueError for settings that cannot work."""
        settings = study.connect.redcap
        if settings is None or not (settings.questionnaires or settings.roster):
            raise ValueError("[connect.redcap] must name a questionnaire or a roster.")
        self._settings, self._labels = settings, study.labels
        self._reader = RedcapReader(study, settings)
        token = connections.redcap_token.get_secret_value() if connections.redcap_token else ""
        self._api = Api(settings.url or "", token.strip())

    def poll(
        self, cursor: bytes | None, now: int, sent: Callable[[str], SentItems]
    ) -> Iterator[Page]:
        """Yield a page for each batch of participants in which anything has changed."""
        fields = fields_to_request(self._settings, self._labels, self._api.dictionary())
        people, ownerless = self._people(fields[0])
        place = msgspec.json.decode(cursor or b"[]", type=_Cursor)
        if place.ownerless != (faults := digest(ownerless) if ownerless else ""):
            place.ownerless = faults
            yield Page((), cursor := msgspec.json.encode(place), refused=ownerless)
        is_whole = True
        for batch in batched(list(people)[place.done :], PEOPLE_PER_PAGE):
            ids = [record for participant in batch for record in people[participant]]
            records = self._records(fields, ids)
            rows = {
                each: [row for record in people[each] for row in records[record]]
                for each in batch
                if {*people[each]} <= records.keys()
            }
            is_whole &= len(rows) == len(batch)
            place.done += len(batch)
            if page := self._page(rows, place, now, sent):
                cursor = page.cursor
                yield page
        try:
            # A record that is merely absent may be hidden by a right or a fault. The log is proof.
            is_logged = people and self._is_record_id_participant(fields[0])
            deleted, failure = (self._api.deleted_records() if is_logged else None) or set(), None
        except PollError as error:  # The next poll must still begin with the first participant.
            deleted, failure = set(), error
        for batch in batched(sorted(deleted - people.keys()), PEOPLE_PER_PAGE):
            if page := self._page({each: [] for each in batch}, place, now, sent):
                cursor = page.cursor
                yield page
        if cursor and cursor != (start := msgspec.json.encode(_Cursor(place.ownerless))):
            yield Page((), start)
        if failure:
            raise failure
        if not is_whole:
            raise ServiceDown("REDCap left out records that it had listed, so they were not read.")

    def check(self) -> str:
        """Try the token and the field map, and say what was found."""
        fields = fields_to_request(self._settings, self._labels, self._api.dictionary())
        people, ownerless = self._people(fields[0])
        if people:
            self._records(fields, next(iter(people.values())))
        found = f"The field map fits the project. Participants: {len(people):,}."
        if ownerless:
            found += f" Records with no participant's id: {len(ownerless):,}."
        if not self._is_record_id_participant(fields[0]):
            found += " Deleting a whole record will not remove its answers."
        elif self._api.deleted_records() is None:
            found += " Without the Logging right, deleting a record will not remove its answers."
        return found

    def _is_record_id_participant(self, key: str) -> bool:
        return self._settings.participant in (None, key)

    def _people(self, key: str) -> tuple[dict[str, list[str]], list[InvalidRecord]]:
        """Return each participant's records, and a refusal for each record that has none."""
        fields = list(dict.fromkeys([key, self._settings.participant or key]))
        people: dict[str, list[str]] = {}
        ownerless = []
        for record, rows in _by_record(self._api.records(fields), fields).items():
            whose = self._reader.participant(record, rows)
            if isinstance(whose, InvalidRecord):
                ownerless.append(whose)
            else:
                people.setdefault(whose, []).append(record)
        return people, ownerless

    def _records(self, fields: list[str], ids: list[str]) -> dict[str, list[Row]]:
        named = self._settings.fields
        rows = self._api.records(fields, ids, timestamps=not {*named} <= {*fields})
        return _by_record(rows, [fields[0], *named])

    def _page(
        self,
        people: dict[str, list[Row]],
        place: _Cursor,
        now: int,
        sent: Callable[[str], SentItems],
    ) -> Page | None:
        every = {name: self._changes(name, rows, now, sent(name)) for name, rows in people.items()}
        if changed := {name: each for name, each in every.items() if each.fingerprints}:
            return Page(
                [event for each in changed.values() for event in each.events],
                msgspec.json.encode(place),
                {name: each.fingerprints for name, each in changed.items()},
                refused=[refused for each in changed.values() for refused in each.refused],
            )
        return None

    def _changes(self, participant: str, rows: list[Row], now: int, sent: SentItems) -> Changes:
        changes = Changes(participant, sent)
        found = [item for row in rows for item in self._reader.labels(participant, row, now)]
        enrolment = self._reader.enrolment(participant, rows, now)
        if isinstance(enrolment, Enrolment):  # First, since a study may require one.
            changes.compare_enrolment(enrolment, self._reader.today(now))
        mapped = {form.instrument for form in self._settings.questionnaires}
        changes.compare_labels((e for e in found if isinstance(e, Label)), self._labels, mapped)
        changes.compare_refusals([e for e in (enrolment, *found) if isinstance(e, InvalidRecord)])
        return changes


def _by_record(rows: Rows, fields: Sequence[str]) -> dict[str, list[Row]]:
    """Group rows by the first of `fields`. A field that is left out must not pass for a blank."""
    records: defaultdict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if missing := [name for name in fields if name not in row]:
            raise NeedsAttention(
                f"REDCap did not send `{missing[0]}`. The token's user needs Full Data Set export "
                "rights on its form, and only a survey has a timestamp."
            )
        records[row[fields[0]]].append(row)
    return dict(records)
