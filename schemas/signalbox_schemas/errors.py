"""The error that every edge raises for input it cannot accept."""


class InvalidInput(ValueError):
    """Input that Signalbox cannot accept. The message is one line, names the cause and quotes no prompt."""
