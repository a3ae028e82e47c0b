"""Checks a field map against the project's data dictionary, and says which fields to ask for."""

from __future__ import annotations

import re

from lowtide.config.connectors import RedcapSettings
from lowtide.config.study import LabelSettings
from lowtide.importers.study.redcap_records import TIMESTAMP

from ..connector import NeedsAttention
from .api import Rows

_CODE = re.compile(r"(?:^|\|)\s*(\d+)\s*,")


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
