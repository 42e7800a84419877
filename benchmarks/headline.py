"""Wall time until the SAHC model that would be promoted reaches the stock stack's final test score.

Each run holds out one fifth of the videos, has a seed of its own, and runs every stack in turn on spaces/sahc.yaml.
The goal is the baseline's mean final test Jaccard. Each stack has two times: from which its mean curve stays at the
goal or above, and when it first reaches the goal. The intervals are from resampling the runs.
"""

import argparse
import json
import math
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from joblib import Parallel, delayed

from benchmarks.generalization import PART_COUNT, create_split
from benchmarks.promoted_scores import iterate_leaders, score_leaders
from benchmarks.stacks import STOCK_VARIANTS, run_searchlab, run_stock
from benchmarks.table import Row, run_benchmark
from searchlab.demo import open_dataset
from searchlab.space.document import SpaceDocument
from searchlab.store import SPLITS, Store

PLAIN_TRAINABLE = "benchmarks.plain_trial:PlainTrial"
RESAMPLE_COUNT = 2000
ROUNDING_TOLERANCE = 1e-9


def compute_mean_final_score(curves):
    return np.mean([curve[-1][1] for curve in curves])


def compute_seconds_to_goal(goal, curves, must_stay):
    """Return the time at which the mean of `curves` reaches `goal`, for good if `must_stay`, or infinity.

    A curve is a list of (seconds, score), and its score is 0 before its first point.
    """
    times = np.concatenate([np.array(curve)[:, 0] for curve in curves])
    increments = np.concatenate([np.diff(np.array(curve)[:, 1], prepend=0) for curve in curves])
    order = times.argsort()
    means = increments[order].cumsum() / len(curves)
    if must_stay:
        means = np.minimum.accumulate(means[::-1])[::-1]
    is_reached = means >= goal - ROUNDING_TOLERANCE
    return float(times[order][is_reached].min(initial=math.inf))


def compute_times(curves, baseline_curves, must_stay):
    goal = compute_mean_final_score(baseline_curves)
    return compute_seconds_to_goal(goal, curves, must_stay), compute_seconds_to_goal(goal, baseline_curves, must_stay)


def estimate_speedup_interval(curves, baseline_curves, must_stay):
    """Return the 90% interval over resamples of the paired runs. A goal that is never reached is a speed-up of 0."""
    speedups = []
    for indices in np.random.default_rng(0).integers(len(curves), size=(RESAMPLE_COUNT, len(curves))):
        groups = ([group[index] for index in indices] for group in (curves, baseline_curves))
        seconds, baseline_seconds = compute_times(*groups, must_stay)
        speedups.append(baseline_seconds / seconds)
    return np.percentile(speedups, [5, 95])


def compare_stacks(runs, baseline_name, label):
    groups = [[run[name] for run in runs] for name in ("searchlab", baseline_name)]
    curves, baseline_curves = ([search["curve"] for search in group] for group in groups)
    score, goal = (100 * compute_mean_final_score(group) for group in (curves, baseline_curves))
    for verb, must_stay in [("stay at", True), ("first reach", False)]:
        seconds, baseline_seconds = compute_times(curves, baseline_curves, must_stay)
        low, high = estimate_speedup_interval(curves, baseline_curves, must_stay)
        interval = f"90% interval {low:.1f}x to {high:.1f}x"
        description = f"To {verb} test Jaccard {goal:.1f}{label}, {len(runs)} runs; {interval}"
        yield Row(description, None if math.isinf(seconds) else seconds, "s", baseline_name, baseline_seconds)
    seconds, baseline_seconds = (np.mean([search["seconds"] for search in group]) for group in groups)
    description = f"The whole search, to test Jaccard {score:.1f} against {goal:.1f}{label}"
    yield Row(description, seconds, "s", baseline_name, baseline_seconds)


def publish_rotation(store, dataset, test_part):
    videos = [video for split in SPLITS for video in dataset.get_groups(split)]
    splits = create_split({video.name: video.subject or video.name for video in videos}, test_part)
    store.publish_dataset(
        "rotation", dataset.description, (replace(video, split=splits[video.name]) for video in videos)
    )


def score_search(search, space, store):
    leaders_by_trial = defaultdict(list)
    for leader in iterate_leaders(search.reports):
        leaders_by_trial[leader.trial].append(leader)
    fold_count = search.sweep.fold_count if search.sweep else None
    jobs = (delayed(score_leaders)(leaders, space, store, fold_count) for leaders in leaders_by_trial.values())
    curve = sorted(point for points in Parallel(n_jobs=-1)(jobs) for point in points)
    return {"seconds": search.seconds, "epochs": len(search.reports), "curve": curve}


def run_stacks(dataset, space, seed):
    space = space | {"data": "rotation", "seed": seed}
    stock_space = space | {"trainable": PLAIN_TRAINABLE}
    with TemporaryDirectory() as directory:
        store = Store(Path(directory))
        publish_rotation(store, dataset, seed % PART_COUNT)
        run = {"searchlab": score_search(run_searchlab(space, store), space, store)}
        for name in STOCK_VARIANTS:
            run[name] = score_search(run_stock(name, stock_space, store), stock_space, store)
    for name, search in run.items():
        summary = (
            f"test Jaccard {100 * search['curve'][-1][1]:.1f}, {search['epochs']} epochs, {search['seconds']:.0f} s"
        )
        print(f"Seed {seed}, {name}: {summary}", file=sys.stderr)
    return run


def measure_searches(data, seeds, space_file, log):
    dataset = open_dataset(data)
    space = SpaceDocument.read(space_file).content
    runs = []
    for seed in seeds:
        runs.append(run_stacks(dataset, space, seed))
        if log:
            log.write_text(json.dumps(runs))
    for name in STOCK_VARIANTS:
        yield from compare_stacks(runs, name, " (synthetic)" if dataset.description.synthetic else "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="demo-features", help="a dataset of features in your store")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(PART_COUNT), help="seed N tests on part N mod 5")
    parser.add_argument("--space", dest="space_file", default="sahc", help="another space of the `sahc` trainable")
    parser.add_argument("--log", type=Path, help="a JSON file for every run's curves")
    run_benchmark(parser, measure_searches)
