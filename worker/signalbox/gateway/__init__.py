"""The HTTP gateway: it asks the router for a model, relays the call, and reports how each attempt went.

Each layer imports only from those below it:

    server, app         the process, and its endpoints
    exchange            one request, from its decision to its last attempt
    deciding/, memory/  who picks the model, and which model made what
    calls/              what to send, what went wrong, what to try next, and the signal for an attempt
    apis/               the three APIs' dialects and their event streams

`calls` and `apis` do no I/O.
"""
