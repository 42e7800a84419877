"""The classes of the two public cholecystectomy datasets, in surgical order."""

from collections.abc import Sequence

CHOLEC80 = (
    "Preparation",
    "CalotTriangleDissection",
    "ClippingCutting",
    "GallbladderDissection",
    "GallbladderPackaging",
    "CleaningCoagulation",
    "GallbladderRetraction",
)
M2CAI16 = ("TrocarPlacement", *CHOLEC80)
CHOLEC80_TOOLS = ("Grasper", "Bipolar", "Hook", "Scissors", "Clipper", "Irrigator", "SpecimenBag")


def is_surgical(classes: Sequence[str]) -> bool:
    """Return whether `classes` are the names of Cholec80's or M2CAI16's phases, in order."""
    return tuple(classes) in (CHOLEC80, M2CAI16)
