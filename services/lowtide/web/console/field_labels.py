"""Finds what a form calls its fields, so that an error can call them the same."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from ..pages import template_sources

_FORM = re.compile(r'ui\.form\(|<form [^>]*?action=(?=")')
_ACTION = re.compile(r'"(/[\w/-]*)')
_LABEL = re.compile(r'<(?:label|legend)>([^<]+)<.*? name="(\w+)"', re.S)
# A qualifier, as in "Last day, if known", and whatever only the page can fill in.
_NOT_THE_NAME = re.compile(r",.*|\{\{.*?\}\}|\{%.*?%\}", re.S)


class _Form(NamedTuple):
    path: str | None
    """None if the page works it out."""
    names: set[str]
    labels: dict[str, str]


def field_labels(path: str, sent: Collection[str]) -> dict[str, str]:
    """Return each field's label in quotation marks, by its name.

    Where several forms go to the path, the one whose fields are most like those `sent` decides.
    """
    forms = [form for form in _forms() if form.path in (path, None)]
    forms.sort(key=lambda form: (form.path == path, -len(form.names ^ {*sent})))
    return {name: f"“{label}”" for form in forms for name, label in form.labels.items()}


@cache
def _forms() -> list[_Form]:
    """Read the templates themselves, which a list of labels would fall behind."""
    return [
        _Form(
            action[1] if (action := _ACTION.match(form)) else None,
            {*re.findall(r' name="(\w+)"', form)},
            {name: label for text, name in _LABEL.findall(form) if (label := _label(text))},
        )
        for source in template_sources()
        for form in _FORM.split(source)[1:]
    ]


def _label(text: str) -> str:
    name = _NOT_THE_NAME.sub("", text).strip()
    return name[:1].upper() + name[1:]
