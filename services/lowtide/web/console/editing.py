"""The one way in which a form changes a stored thing.

A thing's *version* is its fields in words, by their labels. The page gives it to `ui.form`, which
sends it back. The route refuses the form if the version is stale, changes only what was touched,
and names whatever will be lost before it saves.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Annotated

from fastapi import Depends, Form, HTTPException, Request, Response
from pydantic import Json

from .requests import Reviewer, UserRequest

Version = Mapping[str, str]


@dataclass(frozen=True)
class _Edit:
    """A form that changes a stored thing. A program may send no version, having been shown none."""

    user_request: UserRequest
    fields: Sequence[tuple[str, object]]
    shown: Version | None
    confirmed: str

    def require_current(self, stored: Version) -> None:
        """Refuse the form, with what has changed, unless its page showed the stored version."""
        if (shown := self.shown) is None or shown == stored:
            return
        changes = (
            f"{label} was {shown.get(label) or 'empty'}, and is now {stored.get(label) or 'empty'}."
            for label in {**shown, **stored}
            if shown.get(label) != stored.get(label)
        )
        raise HTTPException(
            409,
            "Nothing was saved: this has changed since you opened its page. "
            f"{' '.join(changes)} Open the page again.",
        )

    def question(
        self, title: str, losses: Sequence[str], button: str, back: str
    ) -> Response | None:
        """Return a page that names the losses and asks, or None if these very ones are accepted."""
        digest = sha256(ascii(losses).encode()).hexdigest()
        if not losses or self.confirmed in ("true", digest):
            return None
        renewed = ("csrf", "submission", "is_confirmed")
        return self.user_request.page(
            "question.html",
            409,
            title=title,
            losses=losses,
            button=button,
            back=back,
            fields=[each for each in self.fields if each[0] not in renewed],
            digest=digest,
        )


async def _edit(
    request: Request,
    user_request: Reviewer,
    version: Annotated[
        Json[dict[str, str]] | None, Form(description="What the form's page showed, as JSON.")
    ] = None,
    is_confirmed: Annotated[str, Form(description="`true` accepts whatever will be lost.")] = "",
) -> _Edit:
    return _Edit(user_request, (await request.form()).multi_items(), version, is_confirmed)


Edit = Annotated[_Edit, Depends(_edit)]
"""A route's parameter for a form that changes a stored thing."""
