"""The epochs at which ASHA compares trials."""

from collections.abc import Sequence

FIRST_RUNG_FRACTION = 0.04
LAST_RUNG_FRACTION = 0.8
"""A later rung would save too few epochs to pay for a pause."""


def compute_rungs(epochs: int, grace: int | None, reduction: int | None) -> tuple[int, ...]:
    first_rung = grace or max(2, round(epochs * FIRST_RUNG_FRACTION))
    limit = epochs if reduction else min(epochs, max(first_rung + 1, LAST_RUNG_FRACTION * epochs))
    rungs = (first_rung * (reduction or 2) ** power for power in range(epochs.bit_length()))
    return tuple(rung for rung in rungs if rung < limit)


def find_rung(rungs: Sequence[int], epoch: int, previous_epoch: int) -> int | None:
    """Return the rung for which `epoch` has the last score, if scores keep the interval since `previous_epoch`."""
    rung = next((rung for rung in rungs if rung >= epoch), None)
    return rung if rung and rung < 2 * epoch - previous_epoch else None
