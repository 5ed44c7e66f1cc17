"""Puts a streamed answer together again, in the form that it would have had unstreamed, so that it can be judged.

It keeps the text, the refusal, the tool calls and the last log-probabilities. Reasoning is left out.
"""

from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

from signalbox.answers.messages import MAX_LOGPROBS
from signalbox.gateway.apis.answer import Json, at, objects
from signalbox.gateway.apis.dialect import parsed

PART_BYTES = 256
"""What a tool call or a block counts towards `size` beside its text, so that a flood of empty ones is bounded too."""


class Rebuilder(ABC):
    needs_pieces = True  # whether it must also be given the events that only hold the next piece of the answer

    def __init__(self) -> None:
        self.size = 0  # roughly the bytes that it holds
        self._texts = defaultdict[Any, bytearray](bytearray)

    @abstractmethod
    def add(self, event: Json) -> None: ...

    @abstractmethod
    def body(self) -> Json: ...

    def _extend(self, name: Any, piece: Any) -> None:
        if isinstance(piece, str):
            encoded = piece.encode(errors="surrogatepass")
            self._texts[name] += encoded
            self.size += len(encoded)

    def _text(self, name: Any) -> str:
        """Some servers send the two halves of an emoji in two events."""
        text = self._texts[name].decode(errors="surrogatepass")
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class ChatRebuilder(Rebuilder):
    """Of several choices, it follows the first."""

    def __init__(self) -> None:
        super().__init__()
        self._call_ids: dict[str, Any] = {}  # by the call's index
        self._latest = ""
        self._logprobs = deque[Any](maxlen=MAX_LOGPROBS)
        self._ending: Any = None

    def add(self, event: Json) -> None:
        for choice in objects(event.get("choices")):
            if not choice.get("index"):
                self._ending = choice.get("finish_reason") or self._ending
                self._extend("content", at(choice, "delta", "content"))
                self._extend("refusal", at(choice, "delta", "refusal"))
                for call in objects(at(choice, "delta", "tool_calls")):
                    self._add_call(call)
                for token in objects(at(choice, "logprobs", "content")):
                    self._logprobs.append(token.get("logprob"))

    def body(self) -> Json:
        message: Json = {"role": "assistant", "content": self._text("content") or None}
        if refusal := self._text("refusal"):
            message["refusal"] = refusal
        for index, call_id in self._call_ids.items():
            function = {"name": self._text((index, "name")), "arguments": self._text((index, "arguments"))}
            message.setdefault("tool_calls", []).append({"id": call_id, "type": "function", "function": function})
        logprobs = {"content": [{"logprob": logprob} for logprob in self._logprobs]}
        return {"choices": [{"message": message, "finish_reason": self._ending, "logprobs": logprobs}]}

    def _add_call(self, call: Json) -> None:
        # Gemini gives its calls no index, and each begins with its id.
        index = self._latest = str(call["index"] if call.get("index") is not None else call.get("id") or self._latest)
        if index not in self._call_ids:
            self._call_ids[index] = call.get("id")
            self.size += PART_BYTES
        if not self._texts[index, "name"]:  # Some servers repeat the name with each piece.
            self._extend((index, "name"), at(call, "function", "name"))
        self._extend((index, "arguments"), at(call, "function", "arguments"))


class MessagesRebuilder(Rebuilder):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[str, Json] = {}  # by index, as each began
        self._ending: Any = None

    def add(self, event: Json) -> None:
        index = str(event.get("index"))
        match event:
            case {"type": "content_block_start", "content_block": dict(block)}:
                self._blocks[index] = {name: block[name] for name in ("type", "id", "name") if name in block}
                self.size += PART_BYTES
                self._extend(index, block.get("text"))
            case {"type": "content_block_delta", "delta": dict(delta)}:
                self._extend(index, delta.get("text") or delta.get("partial_json"))
            case {"type": "message_delta"}:
                self._ending = at(event, "delta", "stop_reason") or self._ending

    def body(self) -> Json:
        content = []
        for index, block in self._blocks.items():
            text = self._text(index)
            if block.get("type") == "text":
                content.append(block | {"text": text})
            elif "name" in block:
                content.append(block | {"input": parsed(text.encode()) if text else {}})
            else:
                content.append(block)
        return {"content": content, "stop_reason": self._ending}


class ResponsesRebuilder(Rebuilder):
    """The last event holds the whole response."""

    needs_pieces = False

    def __init__(self) -> None:
        super().__init__()
        self._response: Json = {}

    def add(self, event: Json) -> None:
        if event.get("type") in ("response.completed", "response.incomplete"):
            self._response = next(iter(objects([event.get("response")])), {})

    def body(self) -> Json:
        return self._response


REBUILDERS: dict[str, Callable[[], Rebuilder]] = {
    "chat": ChatRebuilder,
    "messages": MessagesRebuilder,
    "responses": ResponsesRebuilder,
}
