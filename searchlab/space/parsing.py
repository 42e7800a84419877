"""Parse a SpaceDocument into a Space, and convert pydantic's errors to messages with a key and a line."""

from pydantic import ValidationError

from searchlab.space.document import SpaceDocument
from searchlab.space.schema import InvalidKeyError, Space

MISSING_KEY_HINTS = {
    "metric": "a name that the trainable reports, such as val/accuracy",
    "mode": "max or min",
}


def parse_space(document: SpaceDocument) -> Space:
    try:
        return Space.model_validate(document.content)
    except ValidationError as validation_error:
        error = validation_error.errors()[0]
    # `loc` also names the member of each union: a tag that starts with |, or a number type.
    key = [part for part in error["loc"] if not str(part).startswith("|") and part not in ("int", "float")]
    if key[:1] in (["metric"], ["mode"]):  # a single value was wrapped in a list, so omit the index
        key = key[:1]
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, InvalidKeyError) and key[:1] == ["params"] and "Did you mean" not in str(cause):
        hint = f"If {cause.key} is a field of {key[1]}, write `{key[1]}.{cause.key}:` directly under `params`."
        raise document.make_error([*key, cause.key], f"{cause} {hint}")
    if isinstance(cause, InvalidKeyError):
        raise document.make_error([*key, cause.key], str(cause))
    if error["type"] == "missing":
        raise document.make_error(key, f"this key is missing. Add it: {MISSING_KEY_HINTS[str(key[0])]}.")
    if error["type"] in ("model_type", "dict_type"):
        raise document.make_error(key, f"expected `key: value` pairs here, not {error['input']!r}.")
    raise document.make_error(key, str(cause or f"{error['msg']}, not {error['input']!r}."))
