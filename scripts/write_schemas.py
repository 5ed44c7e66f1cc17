"""Write the JSON Schema and AsyncAPI files in schemas/ from the types. A test fails if they are out of date."""

import json
from pathlib import Path
from typing import Any

import msgspec

from signalbox.kafka import wire
from signalbox_schemas.events import Decision, HistoryRow, NextStep, Request, Signal
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import AuditRecord

FOLDER = Path(__file__).resolve().parent.parent / "schemas"
TYPES = {
    "manifest": Manifest,
    "request": Request,
    "signal": Signal,
    "history": HistoryRow,
    "decision": Decision,
    "step": NextStep,
    "audit": AuditRecord,
}
INPUT_HEADERS = {
    wire.CONTENT_TYPE: "application/json for JSON; otherwise msgpack.",
    "traceparent": "Passed on to the decision or the step.",
    wire.REPLY_LANE: "A partition of the replies topic.",
}
CHANNELS = {  # topic: the worker's action, the payload, what it is, and its headers
    "requests": (
        "receive",
        "request",
        "Keyed by id. Holds prompt text.",
        INPUT_HEADERS,
    ),
    "signals": ("receive", "signal", "Keyed by request_id, or else by id.", INPUT_HEADERS),
    "decisions": ("send", "decision", "One for each request, keyed by its id. Read with read_committed.", {}),
    "replies": ("send", "decision", "A copy of a decision, or a step, in the lane that its event named.", {}),
    "audit": ("send", "audit", "A hash chain in each shard's partition. Read with read_committed.", {}),
    "dead-letters": (
        "send",
        None,
        "An invalid event, as it came. Holds prompt text.",
        {wire.ORIGIN: "topic:partition:offset", wire.REASON: "Why."},
    ),
}


def json_schema(kind: Any) -> dict[str, Any]:
    schema = msgspec.json.schema(kind)
    for name in "Request", "Signal":
        if definition := schema["$defs"].get(name):  # Only a file of both needs `type`.
            definition["required"] = [field for field in definition["required"] if field != "type"]
    for definition in schema["$defs"].values():
        definition["description"] = (
            definition.get("description", "").partition("\n\n    >>>")[0].partition("\n\n>>>")[0]
        )
    portable = json.loads(json.dumps(schema), object_hook=_portable)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **portable}


def _portable(node: dict[str, Any]) -> dict[str, Any]:
    """AsyncAPI refuses OpenAPI's form of `discriminator`. It adds no constraint: each member's tag says the same."""
    if "propertyName" in node.get("discriminator", ()):
        del node["discriminator"]
    return node


def async_api() -> dict[str, Any]:
    channels, operations = {}, {}
    for name, (action, payload, description, headers) in CHANNELS.items():
        message: dict[str, Any] = {
            "payload": {"$ref": f"./{payload}.schema.json"} if payload else {"type": "string", "format": "binary"}
        }
        message["headers"] = {
            "type": "object",
            "properties": {h: {"type": "string", "description": text} for h, text in headers.items()},
        }
        parameters = {"namespace": {"default": "signalbox"}}
        channels[name] = {
            "address": f"{{namespace}}.{name}",
            "description": description,
            "parameters": parameters,
            "messages": {name: message},
        }
        if name == "replies":
            channels[name]["messages"]["steps"] = message | {"payload": {"$ref": "./step.schema.json"}}
        operations[name] = {"action": action, "channel": {"$ref": f"#/channels/{name}"}}
    info = {"title": "Signalbox", "version": "1"}
    return {
        "asyncapi": "3.0.0",
        "info": info,
        "defaultContentType": "application/msgpack",
        "channels": channels,
        "operations": operations,
    }


def files() -> dict[Path, str]:
    documents = {f"{name}.schema.json": json_schema(kind) for name, kind in TYPES.items()} | {
        "asyncapi.json": async_api()
    }
    return {FOLDER / name: json.dumps(document, indent=1) + "\n" for name, document in documents.items()}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
