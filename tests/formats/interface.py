"""Tells whether a line of `interface.txt`, which lists what the user docs show, still holds.

A `python` line is a name or a call. In a call, `name` is passed by position and `name=` by keyword.
"""

import inspect
from functools import cache
from pkgutil import resolve_name

import msgspec
from typer.main import get_command

from lowtide.cli import app
from lowtide.client import Alert, Event
from lowtide.config import Connections, Study
from lowtide.events import outputs, topics
from lowtide.web.app import create_app

OUTPUTS = ("Review", "DayFeatures", "TextScore", "BehaviorScore", "DeadLetter")


def holds(line):
    kind, _, usage = line.partition(" ")
    return _can_be_used(usage) if kind == "python" else line in _offered()


def _can_be_used(usage):
    name, is_call, arguments = usage.removesuffix(")").partition("(")
    given = arguments.split(", ") if arguments else []
    by_position = [each for each in given if not each.endswith("=")]
    by_keyword = {each[:-1]: each[:-1] for each in given if each.endswith("=")}
    try:
        value = resolve_name(name)
        bound = (
            inspect.signature(value).bind(*by_position, **by_keyword).arguments if is_call else {}
        )
    except (ImportError, AttributeError, TypeError):
        return False
    return all(parameter == argument for parameter, argument in bound.items())


@cache
def _offered():
    return {*_commands("lowtide", get_command(app)), *_routes(), *_messages()}


def _commands(path, command):
    yield f"command {path}"
    for parameter in command.params:
        yield from (f"command {path} {name}" for name in parameter.opts + parameter.secondary_opts)
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(f"{path} {name}", subcommand)


def _routes():
    for path, methods in create_app(Connections.local(), Study()).openapi()["paths"].items():
        yield from (f"route {method.upper()} {path}" for method in methods)


def _messages():
    yield from (f"topic {topic}" for topic in topics.ALL)
    kinds = [Event, Alert, *(getattr(outputs, name) for name in OUTPUTS)]
    for name, schema in msgspec.json.schema_components(kinds)[1].items():
        for field in schema.get("properties", ()):
            need = "required" if field in schema["required"] else "optional"
            yield f"message {name}.{field} {need}"
