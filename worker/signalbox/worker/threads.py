"""Blocking calls to Kafka and Redis, made so that a silent server cannot keep the worker from exiting."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def in_thread(function: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
    """Like `asyncio.to_thread`, whose threads the interpreter would wait for on its way out."""
    outcome = Future[T]()
    outcome.set_running_or_notify_cancel()

    def call() -> None:
        try:
            outcome.set_result(function(*arguments))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=call, name=function.__name__, daemon=True).start()
    return asyncio.wrap_future(outcome)
