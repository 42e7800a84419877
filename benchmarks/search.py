"""The default search against baselines, replayed on recorded and on synthetic learning curves.

python -m benchmarks.search --taskset DIR --nmtlc DIR --lcbench DIR --synthetic --split held-out [--json]
"""

import argparse
import json
import sys
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from threadpoolctl import threadpool_limits

from benchmarks.search_baselines import CqrTuner, StockTuner, replay_top_k, replay_tuner
from benchmarks.search_replay import WORKER_COUNT, replay_sweep
from benchmarks.search_synthetic import FAMILIES, SyntheticTask
from benchmarks.search_tasks import LCBENCH_IDS, TUNING_TASKS, LcbenchTask, ReplayTask, load_recording, load_taskset
from searchlab.space.document import parse_assignment

SWEEP_SETTINGS: dict[str, dict[str, Any]] = {
    "random": {"sampler": "random"},
    "tpe": {"sampler": "tpe"},
    "no-stopping": {"asha": False},
}
"""The baselines that are searchlab's own sweeps."""
TUNERS = {"stock": StockTuner, "cqr": CqrTuner}
DEFAULT_BASELINES = ("no-stopping", "top-k", "random", "stock")
DEFAULT_BUDGETS = {"lcbench": 20, "taskset": 20, "nmtlc": 5, "recorded": 20}
"""In full trainings."""
SYNTHETIC_TRIAL_COUNTS = (32, 100, 300)
RESAMPLE_COUNT = 1000


@dataclass
class Replayer:
    seeds: range
    settings: dict[str, Any] = field(default_factory=dict)
    """Space keys for `auto`."""
    can_save: bool = True
    cache_path: Path | None = None

    def __post_init__(self) -> None:
        lines = self.cache_path.read_text().splitlines() if self.cache_path and self.cache_path.exists() else []
        self._cache: dict[str, list[float]] = dict(map(json.loads, lines))

    def replay_method(
        self, task: ReplayTask, method: str, seed: int, budget: int | None, trials: int | None = None
    ) -> list[float]:
        """Return the loss of each epoch that was trained."""
        key = f"{method} {task.name} seed={seed} budget={budget} trials={trials}"
        if method != "auto" and key in self._cache:
            return self._cache[key]
        losses = self._run_method(task, method, derive_seed(task, seed), budget, trials)[:budget]
        if self.cache_path and method != "auto":
            with self.cache_path.open("a") as file:
                print(json.dumps([key, losses]), file=file)
        return losses

    def _run_method(self, task: ReplayTask, method: str, seed: int, budget: Any, trials: int | None) -> list[float]:
        if method == "top-k":
            return replay_top_k(task, seed, budget, trials)
        if method in TUNERS:
            return replay_tuner(task, TUNERS[method](task, seed), budget, trials)
        limits = {"seed": seed, "trials": trials, "time": budget and budget / WORKER_COUNT}
        return replay_sweep(task, limits | SWEEP_SETTINGS.get(method, self.settings), can_save=self.can_save)[1]


def derive_seed(task: ReplayTask, seed: int) -> int:
    """Tasks with the same seed would have the same first samples."""
    return zlib.crc32(f"{task.name} {seed}".encode()) // 2


def compute_regret(task: ReplayTask, losses: Sequence[float], budget: int) -> np.ndarray:
    """Return the normalised regret after each of `budget` epochs. A diverged trial keeps its best finite loss."""
    best_losses = np.minimum.accumulate(np.nan_to_num(losses, nan=np.inf))
    best_loss, median_loss = task.loss_range
    regret = np.minimum((best_losses[:budget] - best_loss) / (median_loss - best_loss), 1)
    return np.pad(regret, (0, budget - len(regret)), mode="edge")


def compute_speedup(regret: np.ndarray, baseline: np.ndarray, epochs: float, baseline_epochs: float) -> float:
    """Return `baseline_epochs` divided by the epochs that `regret` needs to reach the final value of `baseline`.

    If it never does, return the fraction of `epochs` that `baseline` needs to reach the final `regret`, at most 1.
    """
    if regret.min() <= baseline[-1]:
        return baseline_epochs / (int(np.argmax(regret <= baseline[-1])) + 1)
    return min(1, (int(np.argmax(baseline <= regret[-1])) + 1) / epochs)


def compute_interval(resampled: Any) -> list[Any]:
    """Return the bounds of the 95% interval."""
    return np.quantile(resampled, [0.025, 0.975], axis=0).tolist()


def summarize_mean(values: np.ndarray) -> dict[str, Any]:
    resampled = np.random.default_rng(0).choice(values, (RESAMPLE_COUNT, len(values))).mean(axis=1)
    return {"mean": values.mean(), "interval": compute_interval(resampled)}


def resample_regrets(regret: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean curve and each task's final regret, from `regret`, which is [tasks, seeds, epochs].

    In both, row 0 is the original sample, and each other row resamples every task's seeds.
    """
    task_count, seeds, epochs = regret.shape
    weights = rng.multinomial(seeds, [1 / seeds] * seeds, (1 + RESAMPLE_COUNT, task_count)) / seeds
    weights[0] = 1 / seeds
    curves = weights.reshape(len(weights), -1) @ regret.reshape(-1, epochs) / task_count
    return curves, (weights * regret[..., -1]).sum(axis=-1)


def summarize_regrets(
    names: Sequence[str], regrets: dict[str, np.ndarray], mean_epochs: dict[str, float]
) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    curves = {}
    final_regrets = {}
    for method, regret in regrets.items():
        curves[method], final_regrets[method] = resample_regrets(regret, rng)
    methods = {}
    for method, curve in curves.items():
        pairs = zip(curves["auto"], curve, strict=True)
        speedups = [compute_speedup(*pair, mean_epochs["auto"], mean_epochs[method]) for pair in pairs]
        methods[method] = {
            "regret": curve[0, -1],
            "regret_interval": compute_interval(curve[1:, -1]),
            "regret_at_quarter": curve[0, curve.shape[1] // 4 - 1],
            "regret_at_half": curve[0, curve.shape[1] // 2 - 1],
            "epochs": mean_epochs[method],
        }
        if method != "auto":
            methods[method] |= {"speedup": speedups[0], "speedup_interval": compute_interval(speedups[1:])}
    tasks = {
        name: {method: regret[0, index] for method, regret in final_regrets.items()} for index, name in enumerate(names)
    }
    summary: dict[str, Any] = {"methods": methods, "tasks": tasks}
    baselines = [method for method in methods if method != "auto"]
    if baselines:
        summary["best_baseline"] = min(baselines, key=lambda method: methods[method]["regret"])
    if "random" in methods:
        lower_bounds = compute_interval(final_regrets["auto"][1:] - final_regrets["random"][1:])[0]
        summary["clearly_worse_than_random"] = [name for name, low in zip(names, lower_bounds, strict=True) if low > 0]
    return summary


def measure_suite(
    tasks: Sequence[ReplayTask], replayer: Replayer, baselines: Sequence[str], training_count: int, trials: int | None
) -> dict[str, Any]:
    budget = training_count * max(task.epochs for task in tasks)
    regrets = {}
    mean_epochs = {}
    for method in ("auto", *baselines):
        print(method, file=sys.stderr)
        runs = [
            (task, replayer.replay_method(task, method, seed, budget, trials))
            for task in tasks
            for seed in replayer.seeds
        ]
        regrets[method] = np.reshape([compute_regret(*run, budget) for run in runs], (len(tasks), -1, budget))
        mean_epochs[method] = float(np.mean([len(losses) for _, losses in runs]))
    return summarize_regrets([task.name for task in tasks], regrets, mean_epochs)


def measure_family(task: ReplayTask, replayer: Replayer, trial_counts: Sequence[int]) -> list[dict[str, Any]]:
    """Compare `auto`'s best accuracy with that of no early stopping at equal epochs, and with that of fewer trials."""
    rows = []
    accuracies = []
    for trials in trial_counts:
        print(task.name, trials, file=sys.stderr)
        runs = {seed: replayer.replay_method(task, "auto", seed, None, trials) for seed in replayer.seeds}
        baseline_runs = [
            replayer.replay_method(task, "no-stopping", seed, None, round(len(run) / task.epochs))
            for seed, run in runs.items()
        ]
        accuracies.append(np.array([-min(run) for run in runs.values()]))
        difference = accuracies[-1] - [-min(run) for run in baseline_runs]
        row = {"trials": trials, "epochs": np.mean(list(map(len, runs.values()))), "accuracy": accuracies[-1].mean()}
        rows.append(row | {"minus_no_stopping": summarize_mean(difference)})
    for row, (previous, current) in zip(rows[1:], pairwise(accuracies), strict=True):
        row["minus_fewer_trials"] = summarize_mean(current - previous)
    return rows


def print_suite(suite: str, summary: dict[str, Any]) -> None:
    print(f"\n{suite:<10}regret at 1/4    1/2    end  95% interval   epochs  speed-up of auto")
    for method, row in summary["methods"].items():
        values = (row["regret_at_quarter"], row["regret_at_half"], row["regret"], *row["regret_interval"])
        line = "{:<18}{:.3f}  {:.3f}  {:.3f}  {:.3f} to {:.3f}  {:5.0f}".format(method, *values, row["epochs"])
        if "speedup" in row:
            line += "  {:.1f} ({:.1f} to {:.1f})".format(row["speedup"], *row["speedup_interval"])
        print(line + (", the best baseline" if method == summary.get("best_baseline") else ""))
    if "clearly_worse_than_random" in summary:
        print("Clearly worse than random on:", ", ".join(summary["clearly_worse_than_random"]) or "no task")


def print_families(families: dict[str, list[dict[str, Any]]]) -> None:
    print("\nsynthetic   trials  epochs  accuracy  minus no early stopping    minus fewer trials")
    for name, rows in families.items():
        for row in rows:
            differences = [row[key] for key in ("minus_no_stopping", "minus_fewer_trials") if key in row]
            cells = ["{:+.3f} ({:+.3f} to {:+.3f})".format(value["mean"], *value["interval"]) for value in differences]
            print(f"{name:<12}{row['trials']:6}  {row['epochs']:6.0f}  {row['accuracy']:8.3f}", *cells, sep="  ")


def create_parser(description: str) -> argparse.ArgumentParser:
    """Return a parser of the options that select tasks and seeds."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--taskset", type=Path, metavar="DIR", help="TaskSet's .npz files")
    parser.add_argument("--nmtlc", type=Path, metavar="DIR", help="NMTLC's .json files")
    parser.add_argument("--lcbench", type=Path, metavar="DIR", help="YAHPO's LCBench surrogate")
    parser.add_argument("--recorded", nargs="+", type=Path, default=[], metavar="FILE", help="from search_record")
    parser.add_argument("--synthetic", action="store_true", help=f"the families {', '.join(FAMILIES)}")
    parser.add_argument("--tasks", nargs="+", default=[], metavar="NAME", help="LCBench ids, file stems or families")
    parser.add_argument("--split", choices=["tuning", "held-out"], help="only the tasks of this split")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--json", action="store_true")
    return parser


def load_suites(parser: argparse.ArgumentParser, options: argparse.Namespace) -> dict[str, list[ReplayTask]]:
    """`--tasks` restricts only the suites of which it names a task."""

    def select_names(names: Sequence[str]) -> list[str]:
        names = [name for name in names if name in options.tasks] or list(names)
        return [name for name in names if options.split != ("held-out" if name in TUNING_TASKS else "tuning")]

    def select_files(directory: Path | None, suffix: str) -> list[Path]:
        files = {path.stem: path for path in sorted(directory.glob(f"*{suffix}"))} if directory else {}
        if directory and not files:
            parser.error(f"{directory} contains no {suffix} file")
        return [files[name] for name in select_names(list(files))]

    lcbench_ids = select_names([name for name in options.tasks if name.isdigit()] or LCBENCH_IDS)
    suites: dict[str, list[ReplayTask]] = {
        "lcbench": [LcbenchTask(options.lcbench, name) for name in lcbench_ids if options.lcbench],
        "taskset": [load_taskset(path) for path in select_files(options.taskset, ".npz")],
        "nmtlc": [load_recording(path) for path in select_files(options.nmtlc, ".json")],
        "recorded": [load_recording(path) for path in options.recorded],
        "synthetic": [SyntheticTask(name) for name in select_names(list(FAMILIES)) if options.synthetic],
    }
    unknown_names = set(options.tasks) - {task.name for tasks in suites.values() for task in tasks}
    if unknown_names:
        parser.error(f"--tasks names {min(unknown_names)}, which is not in the given suites and split")
    if not any(suites.values()):
        parser.error("give --taskset, --nmtlc, --lcbench, --recorded or --synthetic")
    return {suite: tasks for suite, tasks in suites.items() if tasks}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "--baselines", nargs="*", choices=[*SWEEP_SETTINGS, *TUNERS, "top-k"], default=DEFAULT_BASELINES
    )
    parser.add_argument("--budget", type=int, help="in full trainings; by default 20, and 5 for NMTLC")
    parser.add_argument("--trials", type=int, help="also end each search on recorded curves after this many trials")
    parser.add_argument("--synthetic-trials", nargs="+", type=int, default=SYNTHETIC_TRIAL_COUNTS, metavar="N")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a space key, for `auto`")
    parser.add_argument("--no-save", action="store_true", help="simulate a trainable that has no `save`")
    parser.add_argument("--cache", type=Path, metavar="FILE", help="reuse the baselines' runs, which have a line each")
    options = parser.parse_args(arguments)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    suites = load_suites(parser, options)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    replayer = Replayer(seeds, dict(map(parse_assignment, options.set)), not options.no_save, options.cache)

    families = {
        task.name: measure_family(task, replayer, options.synthetic_trials) for task in suites.pop("synthetic", [])
    }
    if families and not options.json:
        print_families(families)
    results = {}
    for suite, tasks in suites.items():
        budget = options.budget or DEFAULT_BUDGETS[suite]
        results[suite] = measure_suite(tasks, replayer, options.baselines, budget, options.trials)
        if not options.json:
            print_suite(suite, results[suite])
    if options.json:
        print(json.dumps({"seeds": options.seeds, "suites": results, "synthetic": families}, indent=2))


if __name__ == "__main__":
    with threadpool_limits(1):  # as in a sweep's driver
        main()
