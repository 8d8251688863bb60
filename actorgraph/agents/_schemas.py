"""Rewriting a tool's JSON Schema into the subset that providers accept. One bad schema fails the whole request.

A rewritten schema may allow more than the original. That is safe, since the tool checks its arguments itself.
"""

import json
from collections.abc import Mapping
from typing import Any

import actorgraph as ag

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_THE_TOP = (*_COMBINATORS, "enum", "not")
# The keywords that hold schemas. Others, such as `default`, hold data that may look like one.
_MAPS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_NESTED = (*_COMBINATORS, "items", "prefixItems", "additionalProperties", "contains", "not", "if", "then", "else")


def accepted_schema(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A plain object with `properties` at the top, and `items` in every array."""
    schema: dict[str, Any] = {"type": "object", **ag.thaw(parameters)}
    _add_items(schema)
    properties = schema["properties"] = schema.get("properties") or {}
    if rules := {keyword: schema.pop(keyword) for keyword in _REFUSED_AT_THE_TOP if keyword in schema}:
        for name, forms in _properties_within(rules).items():
            properties.setdefault(name, forms[0] if len(forms) == 1 else {"anyOf": forms})
        note = f"The arguments must also fit this schema: {json.dumps(rules, ensure_ascii=False)}"
        schema["description"] = f"{schema.get('description', '')} {note}".strip()
    return schema


def _properties_within(rules: dict[str, Any]) -> dict[str, list[Any]]:
    """The schemas that the branches of `rules` give each property."""
    found: dict[str, list[Any]] = {}
    for branch in (branch for keyword in _COMBINATORS for branch in rules.get(keyword) or ()):
        for name, form in (branch.get("properties") or {}).items() if isinstance(branch, dict) else ():
            if form not in found.setdefault(name, []):
                found[name].append(form)
    return found


def _add_items(schema: Any) -> None:
    if isinstance(schema, list):
        for member in schema:
            _add_items(member)
    if not isinstance(schema, dict):
        return
    if isinstance(schema.get("items"), list):  # a tuple, as drafts before 2020 wrote it
        schema["prefixItems"] = schema.pop("items")
    _add_items([schema.get(keyword) for keyword in _NESTED])
    _add_items([list(schema[keyword].values()) for keyword in _MAPS if isinstance(schema.get(keyword), dict)])
    kinds = schema.get("type")
    if "items" not in schema and "array" in (kinds if isinstance(kinds, list) else [kinds]):
        schema["items"] = {}
