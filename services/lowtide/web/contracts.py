"""JSON Schema, AsyncAPI and OpenAPI documents, generated from the types and routes themselves."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import msgspec
from fastapi import FastAPI

from lowtide.events import topics
from lowtide.events.alerts import ALERT_KINDS
from lowtide.events.inputs import FORMAT_VERSION
from lowtide.events.outputs import BehaviorScore, DayFeatures, DeadLetter, Review, TextScore
from lowtide.kafka.admin import topic_config

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_MESSAGES: dict[str, list[type]] = {
    **{
        name: [kind for kind, on in topics.TOPIC_OF.items() if on == name] for name in topics.INPUTS
    },
    **{kind.topic: [kind.message] for kind in ALERT_KINDS.values()},
    topics.REVIEWS: [Review],
    topics.FEATURES: [DayFeatures],
    topics.SCORES: [TextScore, BehaviorScore],
    topics.DEAD_LETTERS: [DeadLetter],
}
_KEYS = {
    topics.FEATURES: "participant/date. A null value deletes the day.",
    topics.SCORES: "participant/kind/task. A null value deletes the score.",
    topics.DEAD_LETTERS: "The participant, if known.",
}
_COMPONENT = "#/components/schemas/{name}"


def write_contracts(app: FastAPI, prefix: str, folder: Path) -> None:
    documents = {"asyncapi.json": _asyncapi(prefix), "openapi.json": _openapi(app)}
    for kind in (kind for kinds in _MESSAGES.values() for kind in kinds):
        name = re.sub(r"\B(?=[A-Z])", "-", kind.__name__).lower()
        documents[f"schemas/{name}.json"] = {"$schema": _DIALECT, **msgspec.json.schema(kind)}
    (folder / "schemas").mkdir(parents=True, exist_ok=True)
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")


def _asyncapi(prefix: str) -> dict[str, Any]:
    kinds = [kind for some in _MESSAGES.values() for kind in some]
    _, schemas = msgspec.json.schema_components(kinds, ref_template=_COMPONENT)
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "Lowtide",
            "version": str(FORMAT_VERSION),
            "description": "Lowtide receives the input topics and sends the others, at least once.",
        },
        "defaultContentType": "application/json",
        "channels": {
            topic: {
                "address": topics.TopicNames(prefix).full(topic),
                "messages": {kind.__name__: _message(topic, kind) for kind in _MESSAGES[topic]},
                "bindings": {"kafka": {"topicConfiguration": _retention(topic_config(topic))}},
            }
            for topic in topics.ALL
        },
        "operations": {
            topic: {
                "action": "receive" if topic in topics.INPUTS else "send",
                "channel": {"$ref": f"#/channels/{topic}"},
            }
            for topic in topics.ALL
        },
        "components": {"schemas": _as_draft_7(schemas)},
    }


def _message(topic: str, kind: type) -> dict[str, Any]:
    key = {"type": "string", "description": _KEYS.get(topic, "The participant.")}
    return {
        "payload": {"$ref": _COMPONENT.format(name=kind.__name__)},
        "bindings": {"kafka": {"key": key}},
    }


def _retention(config: dict[str, str]) -> dict[str, Any]:
    policy = config["cleanup.policy"].split(",")
    return {"cleanup.policy": policy, "retention.ms": int(config["retention.ms"])}


def _as_draft_7(schema: Any) -> Any:
    """AsyncAPI's dialect spells a tuple the older way, and would read ours as an empty array."""
    if isinstance(schema, list):
        return [_as_draft_7(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    older = {name: _as_draft_7(value) for name, value in schema.items()}
    if "prefixItems" in older:
        older["items"] = older.pop("prefixItems")
    return older


def _openapi(app: FastAPI) -> dict[str, Any]:
    """The gateway reads its body itself, to refuse events one by one, so FastAPI cannot know it."""
    document = app.openapi()
    references, schemas = msgspec.json.schema_components(topics.TOPIC_OF, ref_template=_COMPONENT)
    document["components"]["schemas"] |= schemas
    event = {"oneOf": list(references)}
    document["paths"]["/v1/events"]["post"]["requestBody"] = {
        "required": True,
        "content": {
            "application/json": {"schema": {"oneOf": [event, {"type": "array", "items": event}]}},
            "application/jsonl": {"schema": event},
        },
    }
    return document
