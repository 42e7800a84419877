"""`searchlab ingest --table` on synthetic rows, beside pyarrow reading the same file. Each runs in a new process.

It needs 4 GB of temporary disk.
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.table import Row, run_benchmark

BATCH_ROWS = 500_000
READERS = {
    "csv": "import sys, pyarrow.csv; pyarrow.csv.read_csv(sys.argv[1])",
    "parquet": "import sys, pyarrow.parquet; pyarrow.parquet.read_table(sys.argv[1])",
}


def generate_batch(start, row_count):
    rng = np.random.default_rng(start)
    columns = {"id": np.arange(start, start + row_count)}
    columns |= {f"x{index}": rng.normal(size=row_count).round(6) for index in range(6)}
    columns["count"] = rng.integers(0, 1000, row_count)
    columns["city"] = pa.array([f"city {index}" for index in range(100)]).take(rng.integers(0, 100, row_count))
    columns["label"] = rng.integers(0, 2, row_count)
    return pa.record_batch(columns)


def write_files(directory, row_count):
    schema = generate_batch(0, 1).schema
    with (
        pa.csv.CSVWriter(directory / "table.csv", schema) as csv_writer,
        pa.parquet.ParquetWriter(directory / "table.parquet", schema) as parquet_writer,
    ):
        for start in range(0, row_count, BATCH_ROWS):
            batch = generate_batch(start, min(BATCH_ROWS, row_count - start))
            csv_writer.write_batch(batch)
            parquet_writer.write_batch(batch)


def measure_process(arguments, home):
    start = time.perf_counter()
    environment = os.environ | {"SEARCHLAB_HOME": str(home)}
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return {"s": time.perf_counter() - start, "CPU s": usage.ru_utime + usage.ru_stime, "MB": usage.ru_maxrss / 1024}


def measure_costs(rows):
    with TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        # A child inherits its parent's peak memory, so this process must stay small.
        with ProcessPoolExecutor(1) as executor:
            executor.submit(write_files, directory, rows).result()
        for suffix, code in READERS.items():
            path = directory / f"table.{suffix}"
            baseline = measure_process(["-c", code, path], directory)
            ingest = ["-m", "searchlab", "ingest", suffix, "--table", path, "--target", "label"]
            description = f"Ingesting {rows:,} rows of {suffix} ({path.stat().st_size >> 20} MB)"
            for unit, cost in measure_process(ingest, directory).items():
                yield Row(description, cost, unit, "pyarrow reading it", baseline[unit])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    run_benchmark(parser, measure_costs)
