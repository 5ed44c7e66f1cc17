"""Where each provider puts things: OpenAI's chat and Responses, Anthropic, Gemini, Bedrock Converse and Ollama.

The names do not clash, so one reader takes them all and never has to guess the provider. Gemini takes each name in
snake case and in camel case, so the tables are written in the first and hold both.
"""

import re
from enum import IntEnum, auto
from typing import TypeVar

T = TypeVar("T")


def _in_both_cases(table: dict[T, str]) -> dict[str, T]:
    """What each name means, from the names that each meaning has."""
    meanings = {name: meaning for meaning, names in table.items() for name in names.split()}
    return meanings | {re.sub("_(.)", lambda match: match[1].upper(), name): meanings[name] for name in meanings}


class Setting(IntEnum):
    """What a key of a body holds. Other keys are the provider's business."""

    GROUP = auto()  # more settings
    SYSTEM = auto()
    TURNS = auto()
    PROMPT = auto()  # text, or for the Responses API a template with its variables
    IMAGES = auto()
    TOOLS = auto()
    MAX_TOKENS = auto()
    FORMAT = auto()  # how to answer, which may or may not be a schema
    SCHEMA = auto()
    STORED = auto()  # earlier turns that the provider keeps
    TOKEN_IDS = auto()  # earlier turns, as one model's tokens
    CACHED = auto()  # a prefix that the provider keeps for one model
    DATA = auto()


SETTINGS = _in_both_cases({
    Setting.GROUP: "config generation_config inference_config tool_config output_config options text extra_body "
    "additional_model_request_fields",
    Setting.SYSTEM: "system instructions system_instruction",
    Setting.TURNS: "messages input contents",
    Setting.PROMPT: "prompt",
    Setting.IMAGES: "images",
    Setting.TOOLS: "tools functions mcp_servers",
    Setting.MAX_TOKENS: "max_tokens max_completion_tokens max_output_tokens num_predict",
    Setting.FORMAT: "response_format output_format text_format format",
    Setting.SCHEMA: "response_schema response_json_schema",
    Setting.STORED: "previous_response_id conversation",
    Setting.TOKEN_IDS: "context",
    Setting.CACHED: "cached_content",
    Setting.DATA: "suffix prompt_variables",
})  # fmt: skip
SCHEMA_KEYS = frozenset({"schema", "jsonSchema", "response_schema", "properties", "$ref", "anyOf", "oneOf", "enum"})
"""A format with one of these is a schema or holds one, whatever its type."""

UNREAD = frozenset(_in_both_cases({
    None: "type role id call_id tool_call_id tool_use_id index status cache_control cache_point annotations citations "
    "prompt_cache_breakpoint logprobs parsed thought media_resolution video_metadata part_metadata",
}))  # fmt: skip
"""The keys of a message or of a part that hold nothing for a model to read."""
WORDS = frozenset({"content", "parts", "text", "guardContent"})
"""The keys that hold text or parts in the voice of the message."""


class Key(IntEnum):
    """What the other keys hold. One that is not listed holds data, which is counted and never looked into."""

    PARTS = auto()  # more parts, in another voice
    CALL = auto()
    RESULT = auto()
    TOOLS = auto()
    MEDIA = auto()
    IMAGES = auto()
    SIGNATURE = auto()
    SEALED = auto()  # encrypted text


KEYS = _in_both_cases({
    Key.PARTS: "output outputs summary function reasoning_content reasoning_text reasoning_details thinking_blocks "
    "extra_content google provider_specific_fields citations_content search_result",
    Key.CALL: "tool_calls function_call tool_use tool_call",
    Key.RESULT: "tool_result function_response tool_response",
    Key.TOOLS: "tools",
    Key.MEDIA: "image image_url document file video video_url audio input_audio inline_data file_data",
    Key.IMAGES: "images",
    Key.SIGNATURE: "signature thought_signature thought_signatures",
    Key.SEALED: "encrypted_content encrypted_stdout redacted_content",
})  # fmt: skip

MEDIA = _in_both_cases({
    "vision": "image image_url input_image computer_screenshot image_generation_call",
    "audio": "audio audio_url input_audio",
    "video": "video video_url input_video",
    "pdf": "document document_url file input_file media inline_data file_data",
})  # fmt: skip
"""The capability that a part's type or key stands for, unless the part names a media type of another kind."""

TEXT_TYPES = frozenset({"text", "input_text", "output_text", "message"})
SEALED_TYPES = frozenset({"redacted_thinking", "reasoning.encrypted"})
STORED_TYPES = frozenset({"reasoning", "item_reference"})
"""Items of the Responses API that stand for something which the provider keeps."""
CALL_ENDINGS = ("_call", "tool_use", "tool-call", "mcp_list_tools", "mcp_approval_request")
RESULT_ENDINGS = ("_call_output", "tool_result", "tool-result", "tool_search_output", "mcp_approval_response")
OWN_RESULT_TYPES = frozenset({"tool_result", "mcp_tool_result", "function_call_output", "custom_tool_call_output"})
"""Results that the caller's own tools wrote. They may hold any JSON, with any keys."""
RESULT_PARTS = frozenset({*TEXT_TYPES, *MEDIA, "search_result", "searchResult", "json"})
"""The types, or for Converse and Gemini the keys, of the parts that such a result may hold."""
PAYLOADS = frozenset({*MEDIA, "text", "source", "data", "file_id", "file_url", "file_uri", "fileUri"})
"""Such a part has one of these keys."""

ROLES = _in_both_cases({"system": "system developer", "assistant": "assistant model", "tool": "tool function"})
"""Any other role is a person's."""
TOOL_HOLDERS = ("function", "custom", "toolSpec", "function_declarations", "functionDeclarations")
"""The keys under which a tool's name may be."""
