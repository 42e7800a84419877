"""Converting names and values to those that MLflow accepts."""

import functools
import hashlib
import re
from collections.abc import Container

MAX_KEY_LENGTH = 230
MAX_VALUE_LENGTH = 5000
SYMBOL_NAMES = {"<": "lt", ">": "gt", "=": "eq", "@": "at", "%": "pct", "+": "plus", "#": "num"}


@functools.cache
def sanitize_key(name: str) -> str:
    """Return a key with only the allowed characters, which is also a normalised relative path.

    A changed name ends with a hash of the original, so that different names never get the same key.
    """
    spelled = "".join(f"_{SYMBOL_NAMES[symbol]}_" if symbol in SYMBOL_NAMES else symbol for symbol in name)
    key = "/".join(re.sub(r"[^\w .:-]|^\.+", "_", part) or "_" for part in spelled.split("/"))[:MAX_KEY_LENGTH]
    if key == name:
        return key
    return f"{key}-{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:6]}"


def find_free_key(name: str, used_keys: Container[str], prefix: str) -> str:
    """Return the key for `name`, with `prefix` if it is in `used_keys`."""
    while sanitize_key(name) in used_keys:
        name = prefix + name
    return sanitize_key(name)


def sanitize_value(text: str) -> str:
    return escape_undecodable(text)[:MAX_VALUE_LENGTH]


def escape_undecodable(text: str) -> str:
    """Escape lone surrogates, as in a Latin-1 file name, which UTF-8 cannot hold; and NUL, which PostgreSQL cannot."""
    return text.encode(errors="backslashreplace").decode().replace("\0", r"\x00")
