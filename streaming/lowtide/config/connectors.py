"""The study file's `[connect]` table. A service is polled only if it has a table there."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit
from zoneinfo import available_timezones

from msgspec import Meta, Struct

from lowtide.events.consent import consented
from lowtide.invalid import pattern

CONSENT_URL = "https://accounts.google.com/o/oauth2/v2/auth"
LOOPBACK = ("127.0.0.1", "::1", "localhost")
_Minutes = Annotated[float, Meta(gt=0, le=525_600)]
_Hours = Annotated[float, Meta(ge=0, le=8760)]
_Https = Annotated[str, Meta(pattern=pattern("^https://", "an address that starts with https://"))]
_Name = Annotated[str, Meta(pattern=pattern(r"\S", "text that is not blank"))]


def keeps_secrets(url: str) -> bool:
    scheme, host = urlsplit(url).scheme, urlsplit(url).hostname
    return bool(host and scheme == "https") or (scheme == "http" and host in LOOPBACK)


class GoogleHealthSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    client_id: str = ""
    """Of the study's OAuth client. Its secret is LOWTIDE_GOOGLE_CLIENT_SECRET."""
    every_minutes: _Minutes = 15
    api_url: str = "https://health.googleapis.com/"
    consent_url: str = CONSENT_URL
    token_url: str = "https://oauth2.googleapis.com/token"
    revoke_url: str = "https://oauth2.googleapis.com/revoke"

    def __post_init__(self) -> None:
        for name in ("api_url", "consent_url", "token_url", "revoke_url"):
            if not keeps_secrets(url := getattr(self, name)) or urlsplit(url).query:
                raise ValueError(f"`{name}` must start with https:// and have no query")


class MastodonSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    every_minutes: _Minutes = 15
    reread_hours: _Hours = 24
    """How long after one reading of a person's older posts the next begins."""


class BlueskySettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    every_minutes: _Minutes = 15
    reread_hours: _Hours = 24
    """How long after one reading of a person's older posts the next begins."""
    handle_resolver: str = "https://public.api.bsky.app"
    """The server that is asked which account has a handle."""
    plc_directory: str = "https://plc.directory"
    """The directory that says which server holds a `did:plc` account."""


class QuestionnaireFields(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The fields that hold one questionnaire."""

    instrument: str
    date: str | tuple[str, ...]
    """A date field or a survey's `FORM_timestamp`. Of several, the first that is filled counts."""
    items: tuple[str, ...] = ()
    total: str | None = None
    """It counts only where no item is answered, since REDCap's `sum` takes a blank for 0."""
    task: str | None = None
    """Needed only for an instrument that has nothing but a cut-off."""
    first_code: int | None = None
    """The code of each item's least answer, if that is not the answer itself."""

    def __post_init__(self) -> None:
        if not (self.dates and (self.items or self.total)):
            raise ValueError("a questionnaire needs a `date`, and `items` or a `total`")
        if len(set(self.items)) < len(self.items):
            raise ValueError("`items` names a field twice")

    @property
    def dates(self) -> tuple[str, ...]:
        return (self.date,) if isinstance(self.date, str) else self.date

    @property
    def fields(self) -> list[str]:
        return [*self.items, *filter(None, [self.total]), *self.dates]


class RosterFields(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The fields that hold an enrolment."""

    start: str
    end: str | None = None
    group: str | None = None
    groups: dict[str, str] = {}
    """The name of each of the group field's codes."""
    consent: dict[str, str] = {}
    """A yes-or-no field for each source that a participant may decline."""

    def __post_init__(self) -> None:
        consented(self.consent)

    @property
    def fields(self) -> list[str]:
        return [self.start, *filter(None, [self.end, self.group]), *self.consent.values()]


class RedcapSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    url: str | None = None
    """The API's address. Without it, the field map serves only for exported files."""
    every_minutes: _Minutes = 15
    timezone: str | None = None
    """The server's zone, which is that of surveys' timestamps. Without it, the study's."""
    participant: str | None = None
    """The field that holds the participant's id, if the record's own id is not that."""
    questionnaires: tuple[QuestionnaireFields, ...] = ()
    roster: RosterFields | None = None

    def __post_init__(self) -> None:
        if self.timezone not in (None, "UTC") and self.timezone not in available_timezones():
            raise ValueError(f"{self.timezone!r} is not an IANA zone such as Europe/Oslo")
        for name in self.fields:
            if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
                raise ValueError(f"{name!r} is not a REDCap variable name, such as phq9_1")
            if "___" in name:
                raise ValueError(f"{name!r} is a checkbox, which cannot tell a blank from a no")

    @property
    def fields(self) -> list[str]:
        """Every field that the map names, once."""
        named = [name for form in self.questionnaires for name in form.fields]
        named += self.roster.fields if self.roster else []
        return list(dict.fromkeys([*filter(None, [self.participant]), *named]))


def comparable(text: str) -> str:
    """Return a question or an answer without its case, its spacing and a whole number's `.0`."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", " ".join(text.casefold().split()))


class PhoneQuestionnaire(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Says which of AWARE's questions are the items of one instrument."""

    instrument: _Name
    items: tuple[_Name, ...]
    """In order, each question's `esm_trigger`, `esm_title` or `esm_instructions`."""
    answers: dict[_Name, Annotated[int, Meta(ge=0)]] = {}
    """Adds to the instrument's wordings. List numbers too, since a phone's often start at 1."""
    within_minutes: Annotated[float, Meta(gt=0, le=1440)] = 60
    """The longest pause between two answers of one questionnaire."""

    def __post_init__(self) -> None:
        if len(set(map(comparable, self.items))) < len(self.items):
            raise ValueError(f"two `items` of {self.instrument} name the same question")
        counted = {(comparable(answer), value) for answer, value in self.answers.items()}
        if len(dict(counted)) < len(counted):
            raise ValueError(
                f"two `answers` of {self.instrument} differ only in how they are typed"
            )


class AwareSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    every_minutes: _Minutes = 15
    host: _Name | None = None
    """Without it there is no database to poll, and the table serves only the gateway."""
    port: Annotated[int, Meta(ge=1, le=65_535)] = 3306
    database: _Name | None = None
    user: _Name | None = None
    tls: bool = True
    ca_file: str | None = None
    """The certificates to trust in place of the system's."""
    questionnaires: tuple[PhoneQuestionnaire, ...] = ()
    ios_questions_url: _Https | None = None
    """Where an iPhone that joins through the gateway fetches its questions and their schedule."""

    def __post_init__(self) -> None:
        if len({each is None for each in (self.host, self.database, self.user)}) > 1:
            raise ValueError("give all of `host`, `database` and `user`, or none")
        if self.ca_file and not self.tls:
            raise ValueError("`tls` is off, so `ca_file` would go unused")
        if self.ca_file and not Path(self.ca_file).is_absolute():
            raise ValueError("`ca_file` must be an absolute path")


class ConnectSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    allow_private_addresses: bool = False
    """Whether a handle may lead to a server on this machine or on a private network."""
    google_health: GoogleHealthSettings | None = None
    mastodon: MastodonSettings | None = None
    bluesky: BlueskySettings | None = None
    redcap: RedcapSettings | None = None
    aware: AwareSettings | None = None
