"""Test scores of the default path on held-out videos: ingest, sweep, promote and evaluate, through the CLI.

The videos of a features dataset are dealt into five parts, by subject if it has subjects. Each part is the test split
in turn, and the next one is the validation split.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from searchlab.store import SPLITS, Store

PART_COUNT = 5


def export_dataset(name: str, directory: Path) -> tuple[dict[str, str], list[str]]:
    """Write the dataset's features and labels as files. Return each video's subject, and the options for `ingest`."""
    dataset = Store().open(name)
    description = dataset.description
    videos = sorted((video for split in SPLITS for video in dataset.get_groups(split)), key=lambda video: video.name)
    for kind in ("features", "phases"):
        (directory / kind).mkdir()
    for video in videos:
        np.save(directory / "features" / video.name, video.inputs)
        labels = "\n".join(description.classes[phase] for phase in video.phases)
        (directory / "phases" / f"{video.name}.txt").write_text(labels)
    options = [f"--features={directory / 'features'}", f"--phases={directory / 'phases'}"]
    options.append(f"--classes={','.join(description.classes)}")
    if description.fps:
        options += [f"--fps={description.fps}", f"--source-fps={description.fps}"]
    return {video.name: video.subject or video.name for video in videos}, options


def create_split(subjects: Mapping[str, str], test_part: int) -> dict[str, str]:
    parts = {subject: index % PART_COUNT for index, subject in enumerate(sorted(set(subjects.values())))}
    splits = {test_part: "test", (test_part + 1) % PART_COUNT: "val"}
    return {name: splits.get(parts[subject], "train") for name, subject in subjects.items()}


def write_pairs(path: Path, pairs: Mapping[str, str]) -> Path:
    path.write_text("".join(f"{key},{value}\n" for key, value in pairs.items()))
    return path


def run_default_path(
    executable: Sequence[str], split: dict[str, str], ingest_options: list[str], sweep_options: list[str]
) -> dict[str, float]:
    with TemporaryDirectory() as directory:

        def run_command(*arguments: str) -> dict:
            environment = os.environ | {"SEARCHLAB_HOME": directory}
            command = [*executable, *arguments, "--json"]
            result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
            if result.returncode:
                sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
            return json.loads(result.stdout)

        split_path = write_pairs(Path(directory, "split.csv"), split)
        run_command("ingest", "rotation", f"--split={split_path}", *ingest_options)
        start_time = time.monotonic()
        sweep = run_command("sweep", *sweep_options, "--data=rotation", "--name=rotation")
        sweep_seconds = time.monotonic() - start_time
        run_command("promote", "rotation")
        total_seconds = time.monotonic() - start_time
        scores = run_command("evaluate", "rotation")
    return {
        "accuracy": scores["strict"]["accuracy"]["mean"],
        "jaccard": scores["strict"]["jaccard"]["mean"],
        "edit": scores["segmental"]["edit"],
        "reported": 100 * (sweep.get("estimate") or sweep["best"])["value"],
        "best": 100 * sweep["best"]["value"],
        "sweep_seconds": sweep_seconds,
        "total_seconds": total_seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a features dataset in the workspace")
    parser.add_argument("results", type=Path, help="a JSON Lines file; runs that it already has are not repeated")
    parser.add_argument("--release", type=Path, help="another release's `searchlab` executable, to run instead")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--parts", type=int, nargs="+", default=range(PART_COUNT), help="the parts to test on")
    parser.add_argument("--space", default="sahc")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="passed to `sweep`")
    options = parser.parse_args()
    executable = [str(options.release)] if options.release else [sys.executable, "-m", "searchlab"]
    overrides = [f"--set={override}" for override in options.set]
    method = " ".join([str(options.release or "this"), options.dataset, options.space, *options.set])
    options.results.touch()
    records = list(map(json.loads, options.results.read_text().splitlines()))
    with TemporaryDirectory() as directory:
        subjects, ingest_options = export_dataset(options.dataset, Path(directory))
        if not options.release:  # 0.1.0 has no --groups
            ingest_options.append(f"--groups={write_pairs(Path(directory, 'groups.csv'), subjects)}")
        for seed, test_part in itertools.product(options.seeds, options.parts):
            key = {"method": method, "seed": seed, "test": test_part}
            if not any(key.items() <= record.items() for record in records):
                split = create_split(subjects, test_part)
                sweep_options = [options.space, f"--set=seed={seed}", *overrides]
                records.append(key | run_default_path(executable, split, ingest_options, sweep_options))
                options.results.write_text("".join(f"{json.dumps(record)}\n" for record in records))
                print(records[-1], file=sys.stderr)
    by_method = pd.DataFrame(records).drop(columns=["seed", "test"]).groupby("method")
    print(by_method.mean().assign(runs=by_method.size()).round(1).to_string())


if __name__ == "__main__":
    main()
