"""The errors that the CLI shows without a traceback."""

from collections.abc import Iterable


class SearchlabError(Exception):
    is_logged = False
    """Whether the message has been shown already, ahead of a wait."""


class UserError(SearchlabError):
    """Bad input. The message says what is wrong, where, and how to fix it. Exit code 2."""


class Failure(SearchlabError):
    """An operation failed although its input was valid. Exit code 1."""


def suggest_name(unknown_name: str, known_names: Iterable[str]) -> str:
    """Return a hint that gives the closest of `known_names`, or all of them if none is close."""
    import difflib  # Each process that a trial starts imports this module.

    names = list(known_names)
    by_lowercase = {name.lower(): name for name in names}
    if matches := difflib.get_close_matches(unknown_name.lower(), by_lowercase, n=1):
        return f"Did you mean {by_lowercase[matches[0]]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none yet."
