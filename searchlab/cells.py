"""The spellings of missing values and of splits in users' text tables."""

import re
from typing import Literal

MISSING_VALUES = {"", "na", "n/a", "nan", "null", "#n/a", "-", "?"}
"""In lower case."""
_SPLIT_NAMES: dict[str, Literal["train", "val", "test"]] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def normalize_text(text: str) -> str:
    """Remove letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", text.casefold())


def parse_split(cell: str) -> Literal["train", "val", "test"] | None:
    return _SPLIT_NAMES.get(normalize_text(cell))
