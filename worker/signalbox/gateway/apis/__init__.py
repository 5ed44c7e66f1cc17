"""The APIs that the gateway speaks. Nothing here does I/O."""

from signalbox.gateway.apis.chat import Chat
from signalbox.gateway.apis.dialect import Dialect
from signalbox.gateway.apis.messages import Messages
from signalbox.gateway.apis.responses import Responses

__all__ = ["CHAT", "DIALECTS", "MESSAGES", "RESPONSES", "Dialect"]

CHAT, RESPONSES, MESSAGES = Chat(), Responses(), Messages()
DIALECTS: dict[str, Dialect] = {dialect.name: dialect for dialect in (CHAT, RESPONSES, MESSAGES)}
