"""The HTTP gateway: it asks the router for a model, relays the call, and reports how each attempt went.

A request goes from the top of this list to the bottom:

    server, app               the process, and its endpoints
    inquiry, exchange, call   one request: its decision, its fallbacks, and each attempt
    cascade, comparing        the further calls that may follow its first answer
    deciding/, memory/        who picks the model, in a second process or over Kafka, and which model made what
    calls/                    what to send, what went wrong, what to try next, and the signal for an attempt
    apis/                     the three APIs' dialects and their event streams

`calls` and `apis` do no I/O.
"""
