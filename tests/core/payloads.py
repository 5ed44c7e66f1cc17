"""Requests as agents send them."""

SENTENCE = "The signaller checks the line and then clears the next train to leave the station. "


def prose(characters):
    return (SENTENCE * (characters // len(SENTENCE) + 1))[:characters]


def schema(depth):
    """A JSON schema of objects within optional objects, whose fields have the names of media."""
    fields = {name: {"type": "string", "description": prose(80)} for name in ("image", "document", "signature")}
    if depth:
        fields["inner"] = {"anyOf": [schema(depth - 1), {"type": "null"}]}
    return {"type": "object", "properties": fields, "required": ["image"]}


def agent_body(calls, result_size, ask="Why does the build fail?"):
    """A coding agent's request to Anthropic, some tool calls into a task."""
    messages = [{"role": "user", "content": ask}]
    for call in range(calls):
        use = {"type": "tool_use", "id": f"t{call}", "name": "tool_1", "input": {"path": f"src/{call}.py"}}
        result = {"type": "tool_result", "tool_use_id": f"t{call}", "content": prose(result_size)}
        messages.append({"role": "assistant", "content": [{"type": "text", "text": "I will look."}, use]})
        messages.append({"role": "user", "content": [result]})
    tools = [{"name": f"tool_{n}", "description": prose(800), "input_schema": schema(1)} for n in range(30)]
    return {"model": "auto", "max_tokens": 4096, "system": prose(12_000), "tools": tools, "messages": messages}
