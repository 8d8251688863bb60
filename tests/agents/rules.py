"""Why a provider would answer 400 to a request. Each function gives the reason, or None."""

import json

import jsonschema


def schema_fault(schema, *, openai=True):
    if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}:
        return "a schema must be a plain object at the top level"
    if openai and "properties" not in schema:
        return "an object schema has no properties"
    if openai and lacks_items(schema):
        return "an array schema has no items"
    try:
        jsonschema.Draft202012Validator.check_schema(schema)
    except jsonschema.SchemaError as error:
        return error.message
    return None


def lacks_items(part):
    if isinstance(part, dict):
        if part.get("type") in ("array", ["array", "null"]) and "items" not in part:
            return True
        part = [value for key, value in part.items() if key != "default"]
    return isinstance(part, list) and any(map(lacks_items, part))


def first(faults):
    return next(filter(None, faults), None)


def is_json(text):
    try:
        return json.loads(text) is not None
    except ValueError:
        return False


def chat_fault(request):
    owed = []
    for message in [*request["messages"], {"role": "user", "content": "end"}]:
        if message["role"] == "tool":
            if message["tool_call_id"] not in owed:
                return "a result has no call"
            owed.remove(message["tool_call_id"])
            continue
        if owed:
            return f"no result follows {owed}"
        calls = message.get("tool_calls", [])
        if message.get("content") is None and not calls:
            return "a message has no content"
        if not all(is_json(call["function"]["arguments"]) for call in calls):
            return "a call's arguments are not JSON"
        owed = [call["id"] for call in calls]
    return first(schema_fault(tool["function"]["parameters"]) for tool in request.get("tools", ()))


def blocks_of(content):
    return content if isinstance(content, list) else [{"type": "text", "text": content}] if content else []


def block_fault(block):
    if block["type"] == "text" and not block["text"].strip():
        return "a text block is blank"
    if block["type"] == "tool_result":
        if block.get("is_error") and not block.get("content"):
            return "an error has no content"
        return first(map(block_fault, blocks_of(block.get("content"))))
    return None


def anthropic_fault(request):
    owed = []
    for message in [*request["messages"], {"role": "user", "content": "end"}]:
        if not (blocks := blocks_of(message["content"])):
            return "a message has no content"
        if blocks[-1]["type"] == "thinking":
            return "a message ends with thinking"
        if fault := first(map(block_fault, blocks)):
            return fault
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if sorted(results) != sorted(owed) or any(block["type"] != "tool_result" for block in blocks[: len(owed)]):
            return f"the message after the calls {owed} must begin with their results, not {results}"
        owed = [block["id"] for block in blocks if block["type"] == "tool_use"]
    last = request["messages"][-1]
    if last["role"] == "assistant" and blocks_of(last["content"])[-1].get("text", "")[-1:].isspace():
        return "the final assistant content ends with whitespace"
    if request.get("thinking", {}).get("budget_tokens", 0) >= request["max_tokens"]:
        return "max_tokens must be greater than thinking.budget_tokens"
    schemas = (schema_fault(tool["input_schema"], openai=False) for tool in request.get("tools", ()))
    return first(schemas) or first(map(block_fault, blocks_of(request.get("system"))))


def item_fault(item, following, request, reasoned):
    kind = item.get("type", "message")
    if None in item.values() or (
        kind == "message" and item.keys() - {"type", "id", "role", "content", "status", "phase"}
    ):
        return f"unknown parameter in {item}"
    if kind == "message":
        parts = item["content"] if isinstance(item["content"], list) else []
        allowed = {"output_text", "refusal"} if item["role"] == "assistant" else {"input_text", "input_image"}
        if item["role"] == "tool" or {part["type"] for part in parts} - allowed:
            return f"invalid value in {item}"
    if kind == "function_call" and not is_json(item["arguments"]):
        return "a call's arguments are not JSON"
    if kind == "reasoning":
        if following.get("id", "").partition("_")[0] not in ("msg", "fc", "rs"):
            return "a reasoning item lacks the item that followed it"
        if request.get("store") is False and item.get("encrypted_content") != f"sealed {item['id']}":
            return "a reasoning item is not found, since nothing was stored"
    elif "id" in item and f"rs_{item['id'].split('_')[1]}" not in reasoned:
        return "an item lacks its reasoning item"
    return None


def responses_fault(request):
    items = request["input"]
    calls, outputs = (
        sorted(item["call_id"] for item in items if item.get("type") == kind)
        for kind in ("function_call", "function_call_output")
    )
    if calls != outputs:
        return f"the calls {calls} have the outputs {outputs}"
    if any(tool.get("strict") is not False for tool in request.get("tools", ())):
        return "a tool is strict unless it says otherwise, and must then require every parameter"
    reasoned = {item["id"] for item in items if item.get("type") == "reasoning"}
    faults = (
        item_fault(item, following, request, reasoned) for item, following in zip(items, [*items[1:], {}], strict=True)
    )
    return first(faults) or first(schema_fault(tool["parameters"]) for tool in request.get("tools", ()))
