"""Query fields that several pages have."""

from __future__ import annotations

from datetime import date
from typing import Annotated

from fastapi import Query
from pydantic import BeforeValidator, Field

PageNumber = Annotated[int, Query(ge=1)]
LastDay = Annotated[
    Annotated[date, Field(ge=date(2000, 1, 1), le=date(2100, 1, 1))] | None,
    BeforeValidator(lambda typed: typed or None),  # A browser sends an empty field too.
    Query(description="The last day to show."),
]
