"""Detect whether a trainable reads `context.epochs`. If it does not, its trials can continue past that limit."""

import functools
from collections.abc import Callable
from typing import Any

from searchlab.trainable.protocol import Context


def observe_epochs(context: Context, on_read: Callable[[], object]) -> Context:
    """Return a copy of `context` that calls `on_read` once, when `epochs` is read, or the copy is pickled or copied."""
    notify_once = functools.cache(on_read)

    class ObservedContext(Context):
        def __getattribute__(self, name: str) -> Any:
            if name in ("epochs", "__dict__"):
                notify_once()
            return super().__getattribute__(name)

        def __reduce__(self) -> tuple[Any, ...]:
            return Context, tuple(vars(self).values())

    return ObservedContext(**vars(context))
