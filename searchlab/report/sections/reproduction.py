"""The commands that train the winner again."""

import json
import re
from pathlib import PurePath
from typing import Any

from searchlab.report.blocks import Blocks, Preformatted
from searchlab.report.models import select_reported_trial
from searchlab.space.plan import FIXED_PLAN_KEYS
from searchlab.study.sweep import Sweep
from searchlab.study.trial import Trial

CODE_KEYS = ("trainable", "model")


def build_reproduction_section(sweep: Sweep) -> Blocks:
    """Write a new space file, because the sweep's own may have been edited since, or changed by `--set`."""
    if sweep.refit:
        return
    reported = select_reported_trial(sweep)
    space = _build_space(sweep, reported.trial)
    name = "-".join(re.findall("[A-Za-z0-9]+", f"{sweep.name} {reported.label}"))
    text = f"This trains {reported.label} ({reported.role}) again. Other hardware or code can change its score."
    if reported.trial.state == "stopped":
        text += f" The sweep stopped it at epoch {reported.trial.epochs}, and this trains it in full."
    if sweep.source.module == "notebook_trainable":
        settings = {key: value for key, value in space.items() if key not in CODE_KEYS}
        yield f"{text} Run it in the sweep's notebook."
        yield Preformatted(
            f"searchlab.run_sweep(dict({settings!r}, trainable={sweep.source.attribute}), name={name!r})"
        )
        return
    directory = "the sweep's space file"
    for key in CODE_KEYS:
        if PurePath(space.get(key, "")).is_absolute():  # The page is meant to be shared, so it omits the directory.
            space[key] = PurePath(space[key]).name
            directory = space[key].rpartition(":")[0]
    yield text if sweep.source.is_built_in else f"{text} Run it in the directory of {directory}."
    params = space.pop("params")
    lines = [f"{key}: {_encode_value(value)}" for key, value in space.items()]
    lines += ["params:", *(f"  {_encode_value(key)}: {_encode_value(value)}" for key, value in params.items())]
    yield Preformatted("\n".join([f"cat > {name}.yaml <<'END'", *lines, "END", f"searchlab sweep {name}.yaml"]))


def _build_space(sweep: Sweep, trial: Trial) -> dict[str, Any]:
    """Return a space whose only trial is `trial`. A parameter that is a mapping would be parsed as a distribution."""
    keys = (FIXED_PLAN_KEYS | {"assess"}) - {"storage"}
    space = sweep.space.model_dump(mode="json", exclude_defaults=True, include=keys)
    if trial.outdated_epochs:
        space["epochs"] = trial.outdated_epochs
    params = {name: {"choices": [value]} if isinstance(value, dict) else value for name, value in trial.params.items()}
    return space | {"trials": 1, "asha": False, "seed": trial.seed, "params": params}


def _encode_value(value: object) -> str:
    """JSON is YAML, and has no line break that could end the here-document."""
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)
