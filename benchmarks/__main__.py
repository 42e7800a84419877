"""Run every benchmark and print one table. Use an idle machine."""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator

from benchmarks.table import Row, format_table, run_benchmark

BENCHMARK_NAMES = [
    *("headline", "orchestration", "mirror_lag", "adapters", "utilisation", "search_cost"),
    *("sahc_step", "sahc_epoch", "sahc_stream", "vae_step", "future_step", "mixture", "backbone_step"),
    *("ingest", "table_ingest", "store", "commands"),
]
failed_names = []


def run_benchmarks(only: list[str], skip: list[str]) -> Iterator[Row]:
    """Run each in a separate process, because some change the process's allocator or thread settings."""
    for name in (name for name in only if name not in skip):
        print(f"Running {name}", file=sys.stderr)
        result = subprocess.run([sys.executable, "-m", f"benchmarks.{name}", "--json"], stdout=subprocess.PIPE)
        if result.returncode:
            failed_names.append(name)
        else:
            rows = [Row(**row) for row in json.loads(result.stdout)]
            print(
                format_table(rows), end="\n\n", file=sys.stderr
            )  # so that an interrupted run loses only one benchmark
            yield from rows


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=BENCHMARK_NAMES, default=BENCHMARK_NAMES, metavar="NAME")
parser.add_argument("--skip", nargs="+", choices=BENCHMARK_NAMES, default=[], metavar="NAME")
run_benchmark(parser, run_benchmarks)
sys.exit(f"Failed: {', '.join(failed_names)}" if failed_names else 0)
