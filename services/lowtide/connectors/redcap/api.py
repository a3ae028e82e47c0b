"""Calls REDCap's API, and checks a field map against the project's data dictionary."""

from __future__ import annotations

import re
from collections.abc import Sequence
from http import HTTPStatus

from lowtide.config.connectors import RedcapSettings, keeps_secrets
from lowtide.config.labels import LabelSettings
from lowtide.importers.study.redcap_records import TIMESTAMP

from ..connector import NeedsAttention
from ..http import BoundedSession, UnexpectedReply, UnusableServer, decoded

MAX_REPLY_BYTES = 64 * 2**20
_TIMEOUT_S = 120
_DELETED_RECORD = re.compile(r"Delete[d]? record (?:\(API\) )?(.+?)(?: \(.*\))?", re.IGNORECASE)
_CODE = re.compile(r"(?:^|\|)\s*(\d+)\s*,")

Rows = list[dict[str, str]]


class Refused(NeedsAttention):
    """REDCap knows no such token, its user lacks a right, or it takes the request for invalid."""


class Api:
    """One project. Every method raises PollError, and never repeats the server's own words."""

    def __init__(self, url: str, token: str) -> None:
        """Raise ValueError for an address or a token that cannot work."""
        url = url.rstrip("/") + "/"
        if not (keeps_secrets(url) and url.endswith("/api/")):
            raise ValueError("REDCap's `url` must begin with https:// and end with /api/.")
        if not re.fullmatch(r"[0-9A-Za-z]{32}", token):
            raise ValueError("Set LOWTIDE_REDCAP_TOKEN to the project's token of 32 characters.")
        self._url, self._token = url, token

    def dictionary(self) -> Rows:
        """Return the project's fields. The first is the record's id."""
        fields = self._export("metadata", {})
        if not fields or not all({"field_name", "form_name"} <= each.keys() for each in fields):
            raise UnexpectedReply
        return fields

    def records(
        self, fields: Sequence[str], ids: Sequence[str] = (), *, timestamps: bool = False
    ) -> Rows:
        """Return the raw codes in these fields, for the records with these `ids` or for all."""
        form = {
            "type": "flat",
            "rawOrLabel": "raw",
            "rawOrLabelHeaders": "raw",
            "eventName": "unique",
        }
        form |= {f"records[{at}]": record for at, record in enumerate(ids)}
        form |= {f"fields[{at}]": name for at, name in enumerate(fields)}
        return self._export("record", form | ({"exportSurveyFields": "True"} if timestamps else {}))

    def deleted_records(self) -> set[str] | None:
        """Return the ids that the log says were once deleted, or None if it may not be read."""
        try:
            entries = self._export("log", {"logtype": "record_delete"})
        except Refused:  # Whatever its words, since this request has nothing that staff can mend.
            return None
        found = ((each, _DELETED_RECORD.fullmatch(each.get("action", ""))) for each in entries)
        return {each.get("record") or match[1] for each, match in found if match}

    def _export(self, content: str, form: dict[str, str]) -> Rows:
        form = {"token": self._token, "content": content, "format": "json", **form}
        try:
            with BoundedSession("REDCap", _TIMEOUT_S, MAX_REPLY_BYTES) as session:
                reply = session.post(self._url, form)
        except UnusableServer as error:
            raise NeedsAttention(str(error)) from None
        if reply.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise Refused(
                "REDCap refused the token. Check LOWTIDE_REDCAP_TOKEN, and that its user has the "
                "API Export right."
            )
        is_invalid = reply.status_code == HTTPStatus.BAD_REQUEST
        if is_invalid and b"privileges" in reply.content.lower():  # In text, JSON or XML.
            raise Refused(
                "REDCap says that the token's user lacks a right. They need API Export, and Full "
                "Data Set export rights on the forms in the field map."
            )
        if reply.status_code != HTTPStatus.OK:
            raise (Refused if is_invalid else NeedsAttention)(
                f"REDCap answered with status {reply.status_code}. Check `url` and the field map "
                "under [connect.redcap]."
            )
        rows = decoded(reply, list[dict[str, str | int | float | None]])
        return [{k: "" if v is None else str(v).strip() for k, v in row.items()} for row in rows]


def fields_to_request(
    settings: RedcapSettings, labels: LabelSettings, dictionary: Rows
) -> list[str]:
    """Return the record's id and the named fields. Raises NeedsAttention if the map does not fit.

    A survey's timestamp cannot be asked for by name. It comes with its form's status.
    """
    known = {each["field_name"]: each for each in dictionary}
    forms = {each["form_name"] for each in dictionary}
    wanted = [dictionary[0]["field_name"]]
    for name in settings.fields:
        if name in known:
            wanted.append(name)
        elif name.endswith(TIMESTAMP) and name.removesuffix(TIMESTAMP) in forms:
            wanted.append(name.removesuffix(TIMESTAMP) + "_complete")
        else:
            raise NeedsAttention(f"REDCap has no field `{name}`. Mend [connect.redcap].")
        if known.get(name, {}).get("field_type") == "checkbox":
            raise NeedsAttention(f"`{name}` is a checkbox, which cannot tell a blank from a no.")
    for form in settings.questionnaires:
        if (instrument := labels.instrument(form.instrument)) is None:
            continue
        expected = instrument.least_answer if form.first_code is None else form.first_code
        for name in form.items:
            least = _least_code(known.get(name, {}))
            if least not in (None, expected):
                raise NeedsAttention(
                    f"The choices of `{name}` are coded from {least}, not from {expected}. If all "
                    f"of {form.instrument}'s are, set `first_code = {least}` in its field map."
                )
    return list(dict.fromkeys(wanted))


def _least_code(field: dict[str, str]) -> int | None:
    if field.get("field_type") not in ("radio", "dropdown"):
        return None
    codes = _CODE.findall(field.get("select_choices_or_calculations", ""))
    return min(map(int, codes), default=None)
