"""The built-in trainables and their versions."""

from importlib.resources import files
from pathlib import Path
from typing import NamedTuple


class BuiltIn(NamedTuple):
    reference: str
    version: int
    """Raise this when, and only when, training results change. A sweep resumes only on the version that began it."""


BUILT_IN_PACKAGE = "searchlab.trainables"
BUILT_INS = {
    "sahc": BuiltIn("searchlab.trainables.sahc:Sahc", version=1),
    "tecno": BuiltIn("searchlab.trainables.tecno:Tecno", version=1),
    "vae": BuiltIn("searchlab.trainables.vae:Vae", version=1),
    "future": BuiltIn("searchlab.trainables.future:Future", version=1),
    "backbone": BuiltIn("searchlab.trainables.backbone:Backbone", version=1),
}


def find_built_in(reference: str) -> BuiltIn | None:
    return next((built_in for built_in in BUILT_INS.values() if built_in.reference == reference), None)


def list_stan_files() -> list[Path]:
    return sorted(Path(str(files(BUILT_IN_PACKAGE))).glob("*/*.stan"))
