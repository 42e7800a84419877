"""The comparison of a new model with the champion."""

from typing import Any

from searchlab.errors import UserError
from searchlab.models.confirmation import Confirmation
from searchlab.provenance.input_files import are_inputs_equal
from searchlab.registry.checks import Check
from searchlab.registry.client import Champion
from searchlab.registry.manifest import ConfirmedScore, ModelManifest
from searchlab.trainable.values import are_values_equal

HINT = "Register it under another name with --model, or skip this comparison with --replace."


def compare_with_champion(
    new: ModelManifest, champion: Champion | None, confirmation: Confirmation | None, *, skip: bool
) -> Check:
    """Raise UserError if the champion is better, or if the two scores are not comparable."""
    if not champion:
        return Check("champion", "not made", "there was no champion yet.")
    label = f"{champion.name}/{champion.version}"
    if skip:
        return Check("champion", "not made", f"it replaced {label} by --replace, with no comparison.")
    old = champion.manifest
    if not old:
        raise UserError(f"The files of the champion, {label}, are missing or corrupt. {HINT}")
    reason = _explain_incomparability(old, new)
    if reason:
        raise UserError(f"The champion, {label}, {reason}, so the two cannot be compared. {HINT}")
    old_confirmed = old.confirmed if old.metric == new.metric else None
    if old.sweep_id == new.sweep_id and not old.stopped_at and old.epochs == new.epochs:
        old_confirmed = find_confirmed_score(confirmation, old.params) or old_confirmed
    sign = 1 if new.mode == "max" else -1
    is_same_configuration = old.sweep_id == new.sweep_id and are_values_equal(old.params, new.params)
    if not old_confirmed or not new.confirmed or is_same_configuration:
        criterion = new.metric
        values = (new.value, old.metrics[new.metric])
    elif _get_success_rate(new.confirmed) != _get_success_rate(old_confirmed):  # the means have survivorship bias
        criterion = "share of fresh seeds that finished"
        values = (_get_success_rate(new.confirmed), _get_success_rate(old_confirmed))
        sign = 1
    else:
        criterion = f"mean {new.metric} on fresh seeds"
        values = (new.confirmed["mean"], old_confirmed["mean"])
    new_value, old_value = values
    detail = f"its {criterion} is {new_value:.6g}, against {old_value:.6g} for {label}."
    if new_value * sign < old_value * sign:
        raise UserError(f"This model is worse than the champion: {detail} {HINT}")
    return Check("champion", "passed", detail)


def find_confirmed_score(confirmation: Confirmation | None, params: dict[str, Any] | None) -> ConfirmedScore | None:
    """Return the result of `confirm` for `params`, or for its winner if `params` is None."""
    if not confirmation:
        return None
    for configuration in confirmation.configurations:
        estimate = configuration.score
        if estimate and (params is None or are_values_equal(params, configuration.params)):
            score = ConfirmedScore(
                mean=estimate.mean,
                seeds=configuration.finished_count,
                lost=configuration.failed_count,
                verdict=confirmation.verdict,
            )
            if estimate.low is not None and estimate.high is not None:
                score.update({"low": estimate.low, "high": estimate.high})
            return score
    return None


def _get_success_rate(confirmed: ConfirmedScore) -> float:
    return confirmed["seeds"] / (confirmed["seeds"] + confirmed["lost"])


def _explain_incomparability(old: ModelManifest, new: ModelManifest) -> str | None:
    """Return a predicate about `old`, or None if the two models are comparable."""
    if (old.data and old.data.fingerprint) != (new.data and new.data.fingerprint):
        return f"was scored on {_describe_dataset(old)}, and this model on {_describe_dataset(new)}"
    if old.folds != new.folds:
        return f"was scored on {_describe_folds(old)}, and this model on {_describe_folds(new)}"
    if not new.data and not old.source.has_same_code(new.source):
        return "has different code and no dataset in the store, and may have been scored on other data"
    if not are_inputs_equal(old.inputs, new.inputs):
        return "was trained with different content in the files that its trainable reads"
    if new.metric not in old.metrics:
        return f"has no score for {new.metric}"
    if new.offline and not old.offline:
        return "is online, and this model is offline"
    if old.causal and not new.causal:
        return "passed the causality test, which could not be run on this model"
    return None


def _describe_dataset(manifest: ModelManifest) -> str:
    return f"{manifest.data.name} ({manifest.data.fingerprint})" if manifest.data else "no dataset"


def _describe_folds(manifest: ModelManifest) -> str:
    return f"{manifest.folds} folds" if manifest.folds else "the val split"
