"""The epochs that a sweep saves by building on an earlier one: by widening a range, or with a warm start.

python -m benchmarks.search_reuse --taskset DIR --lcbench DIR --split held-out [--json]
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.search import (
    compute_interval,
    compute_regret,
    compute_speedup,
    create_parser,
    derive_seed,
    load_suites,
    resample_regrets,
)
from benchmarks.search_replay import WORKER_COUNT, replay_sweep
from benchmarks.search_tasks import ReplayTask
from searchlab.study.sweep import Sweep
from searchlab.study.transform import SearchSpaceTransform
from searchlab.study.warm_start import WarmStart
from searchlab.study.warm_start_source import list_scored_trials

CASES = ("widened", "related", "unrelated")
LEARNING_RATE_NAMES = {"lr", "learning_rate", "initial_lr"}
WINNER_MARGIN = 0.15
"""Of the learning rate's range, on its log scale."""


def replay_widening(task: ReplayTask, new_sweep: Sweep, settings: dict[str, Any]) -> list[float]:
    """First search a range of learning rates that ends WINNER_MARGIN short of the winner of `new_sweep`.

    Return only the losses after the range is widened, so that the earlier best does not count as reaching the optimum.
    """
    (name,) = LEARNING_RATE_NAMES.intersection(task.distributions)
    axis = SearchSpaceTransform(task.distributions).axes[name]
    distribution = task.distributions[name]
    coordinate = axis.encode_value(new_sweep.best.params[name])
    if coordinate > 0.5:
        bounds = (distribution.low, axis.decode_coordinate(coordinate - WINNER_MARGIN))
    else:
        bounds = (axis.decode_coordinate(coordinate + WINNER_MARGIN), distribution.high)
    with TemporaryDirectory() as directory:
        narrow_sweep, _ = replay_sweep(task.restrict_range(name, *bounds), settings, directory=Path(directory))
        total_time = narrow_sweep.elapsed + settings["time"]
        return replay_sweep(task, settings | {"time": total_time}, directory=Path(directory))[1]


def create_warm_start(source_task: ReplayTask, source: Sweep, shift_seed: int | None) -> WarmStart:
    """With `shift_seed`, shift each parameter cyclically, so that the results are as smooth but mislead."""
    trials = list_scored_trials(source)
    if shift_seed is not None:
        transform = SearchSpaceTransform(source_task.distributions)
        shift = np.random.default_rng(shift_seed).random(len(transform.axes))
        trials = [(transform.decode_point((transform.encode_params(params) + shift) % 1), s) for params, s in trials]
    return WarmStart(sweep_name=source.name, datasets=[], trials=trials)


def measure_suite(tasks: Sequence[ReplayTask], seeds: range, cases: Sequence[str], budget: int) -> dict[str, Any]:
    """A task's related task is the previous one in `tasks`. Every sweep has `budget` epochs."""
    regrets = defaultdict(lambda: np.empty((len(tasks), len(seeds), budget)))
    for seed_index, seed in enumerate(seeds):
        all_settings = [{"seed": derive_seed(task, seed), "time": budget / WORKER_COUNT} for task in tasks]
        new_runs = list(map(replay_sweep, tasks, all_settings))
        for index, (task, settings) in enumerate(zip(tasks, all_settings, strict=True)):
            losses = {"new": new_runs[index][1]}
            if "widened" in cases:
                losses["widened"] = replay_widening(task, new_runs[index][0], settings)
            for case in {"related", "unrelated"}.intersection(cases):
                shift_seed = settings["seed"] if case == "unrelated" else None
                warm_start = create_warm_start(tasks[index - 1], new_runs[index - 1][0], shift_seed)
                losses[case] = replay_sweep(task, settings, warm_start=warm_start)[1]
            for case, case_losses in losses.items():
                regrets[case][index, seed_index] = compute_regret(task, case_losses, budget)
    rng = np.random.default_rng(0)
    curves = {case: resample_regrets(regrets[case], rng)[0] for case in ("new", *cases)}
    summary = {}
    for case, curve in curves.items():
        summary[case] = {"regret": curve[0, -1], "regret_interval": compute_interval(curve[1:, -1])}
        if case != "new":
            ratios = [1 / compute_speedup(*pair, budget, budget) for pair in zip(curve, curves["new"], strict=True)]
            summary[case] |= {"epoch_ratio": ratios[0], "epoch_ratio_interval": compute_interval(ratios[1:])}
    return summary


def print_suite(suite: str, summary: dict[str, Any]) -> None:
    print(f"\n{suite:<12}regret  95% interval    epochs to equal regret, relative to a new sweep")
    for case, row in summary.items():
        line = "{:<12}{:6.3f}  {:.3f} to {:.3f}".format(case, row["regret"], *row["regret_interval"])
        if "epoch_ratio" in row:
            line += "  {:.2f} ({:.2f} to {:.2f})".format(row["epoch_ratio"], *row["epoch_ratio_interval"])
        print(line)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--budget", type=int, default=20, help="of each sweep, in full trainings")
    options = parser.parse_args(arguments)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    results = {}
    for suite, tasks in load_suites(parser, options).items():
        if len(tasks) < 2 and options.cases != ["widened"]:
            parser.error(f"a warm start needs at least two tasks, and {suite} has one")
        budget = options.budget * max(task.epochs for task in tasks)
        results[suite] = measure_suite(tasks, seeds, options.cases, budget)
        if not options.json:
            print_suite(suite, results[suite])
    if options.json:
        print(json.dumps(results, indent=2))


if __name__ == "__main__":
    with threadpool_limits(1):  # as in a sweep's driver
        main()
