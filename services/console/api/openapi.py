"""Builds the API's OpenAPI document from the table of verbs."""

from importlib.metadata import version
from typing import Any, Literal

import msgspec

from interlock.contracts.errors import Diagnostic, Failure
from interlock.contracts.verbs import VERBS
from interlock.services.console.api.statuses import STATUSES

_ACCEPTED = {"type": "object", "properties": {"ok": {"const": True}}, "required": ["ok"]}
_ABOUT = "Each verb acts as the token's principal. Secrets are always redacted, whatever `redact` says."


class Refusal(msgspec.Struct):
    """The reply to a request that was refused."""

    ok: Literal[False]
    error: Failure
    diagnostics: tuple[Diagnostic, ...] = ()


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def document() -> dict[str, Any]:
    verbs = list(VERBS.values())
    types = [Refusal, *(verb.request for verb in verbs), *(verb.reply for verb in verbs)]
    (refusal, *schemas), components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    refusals = {str(number): {"$ref": f"#/components/responses/{number}"} for number in STATUSES}
    paths = {
        f"/api/v1/{verb.name}": {
            "post": {
                "operationId": verb.name,
                "summary": verb.summary,
                "requestBody": {"required": True, **_json(request)},
                "responses": {"200": {"description": "Done.", **_json({"allOf": [_ACCEPTED, reply]})}, **refusals},
            }
        }
        for verb, request, reply in zip(verbs, schemas[: len(verbs)], schemas[len(verbs) :], strict=True)
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Interlock", "version": version("interlock"), "description": _ABOUT},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "responses": {
                str(number): {"description": each.meaning, **_json(refusal)} for number, each in STATUSES.items()
            },
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
