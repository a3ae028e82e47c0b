"""Finds the connectors that a study file asks for. Each is imported only if it is asked for."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from lowtide.config import Connections, Study

# A service's name is also that of its module and of its table under `[connect]`.
ACCOUNT_SERVICES = {"google_health": "GoogleHealth", "mastodon": "Mastodon", "bluesky": "Bluesky"}
STUDY_SERVICES = {"redcap": "Redcap", "aware": "Aware"}
_CLASSES = ACCOUNT_SERVICES | STUDY_SERVICES


def configured(study: Study) -> list[str]:
    """Return the names of the services that the study file asks to have polled."""
    tables = {name: getattr(study.connect, name) for name in _CLASSES}
    if study.connect.redcap and not study.connect.redcap.url:  # A field map for files alone.
        del tables["redcap"]
    if study.connect.aware and not study.connect.aware.host:  # Questionnaires for the gateway.
        del tables["aware"]
    return [name for name, table in tables.items() if table is not None]


def open_connector(name: str, study: Study, connections: Connections) -> Any:
    """Return a configured service's connector. Raises ValueError for settings that cannot work."""
    return getattr(import_module(f"{__package__}.{name}"), _CLASSES[name])(study, connections)
