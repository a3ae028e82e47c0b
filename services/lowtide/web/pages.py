"""Renders templates. Everything that a user wrote is escaped."""

from __future__ import annotations

from jinja2 import Environment, PackageLoader, StrictUndefined

from lowtide.ss3.colouring import stretches

_templates = Environment(
    loader=PackageLoader("lowtide.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals["stretches"] = stretches


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)
