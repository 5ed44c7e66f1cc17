"""A call to one model: what to send, what went wrong, what to try next, and the signal that reports it. No I/O."""
