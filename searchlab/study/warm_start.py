"""The schema of `warm-start.json`: an earlier sweep's results, which guide this sweep's sampler."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from searchlab.errors import UserError
from searchlab.filesystem import write_text_atomically
from searchlab.space.schema import Distribution
from searchlab.space.search_space import Params, SearchSpace, contains_value, get_bounds, quantize_value
from searchlab.study.sweep import WARM_START_FILE, Sweep
from searchlab.study.warm_start_data import WarmStartData
from searchlab.workspace import check_format

FORMAT = 1
FIRST_CONFIGURATION_COUNT = 3


class WarmStart(WarmStartData):
    format: int = FORMAT
    sweep_name: str
    trials: list[tuple[dict[str, Any], float]]
    """The searched params and the forecast score of each trial, best first. A lower score is better."""

    def write_file(self, directory: Path) -> None:
        write_text_atomically(directory / WARM_START_FILE, json.dumps(self.model_dump()))

    def map_trials(self, search_space: SearchSpace) -> list[tuple[Params, float]]:
        """Return the trials that lie in `search_space`, with only the params that it searches."""
        trials = []
        for params, score in self.trials:
            with contextlib.suppress(ValueError):
                shared_params = {
                    name: _map_value(param, search_space.fields.normalize_value(name, params[name]))
                    for name, param in search_space.searched.items()
                    if name in params
                }
                trials += [(shared_params, score)] if shared_params else []
        return trials


def _map_value(param: Distribution, value: Any) -> Any:
    """Raise ValueError if `value` is neither a choice of `param` nor between its bounds."""
    low, high, _ = get_bounds(param)
    if not param.choices and isinstance(value, int | float) and low <= value <= high:
        return quantize_value(param, value)
    if not contains_value(param, value):
        raise ValueError(f"{value!r} is not among the values searched.")
    return value


def select_first_params(search_space: SearchSpace, ranked_params: Sequence[Params]) -> list[Params]:
    """Complete the best distinct configurations of an earlier sweep, omitting those that are invalid here."""
    distinct_params = list({repr(params): params for params in ranked_params}.values())
    completed = map(search_space.build_initial_params, distinct_params[:FIRST_CONFIGURATION_COUNT])
    return [params for params in completed if params is not None]


def read_warm_start_data(sweep: Sweep) -> WarmStartData | None:
    """Return the data that has guided `sweep`, or the sweep whose trials it retrains."""
    warm_start = read_warm_start((sweep.origin or sweep).path)
    return warm_start.exclude_dataset(sweep.data) if warm_start else None


def read_warm_start(directory: Path) -> WarmStart | None:
    path = directory / WARM_START_FILE
    if not path.exists():
        return None
    try:
        document = json.loads(path.read_bytes())
        check_format(document["format"], FORMAT, path)
        return WarmStart.model_validate(document)
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is corrupt. Restore it, or delete it to continue without the warm start.") from None
