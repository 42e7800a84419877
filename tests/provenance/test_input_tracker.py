"""Which files count as inputs. Each trial is a fork that logs its accesses, as in a worker."""

import hashlib
import os
import sqlite3
import subprocess
import sys
import textwrap
import time
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from searchlab.provenance import file_digest, input_tracker
from searchlab.provenance.file_digest import compute_file_digest
from searchlab.provenance.input_files import (
    RunLocation,
    are_inputs_equal,
    describe_changed_files,
    describe_input_changes,
    describe_reported_changes,
    select_input_updates,
)
from searchlab.provenance.input_tracker import InputConfig, InputTracker
from searchlab.provenance.syntax import extract_input_strings

TEMPLATE = """
import ast, glob, multiprocessing, os, sqlite3, subprocess, sys, traceback
from pathlib import Path
import numpy as np, pandas as pd, pyarrow as pa, pyarrow.csv, pyarrow.dataset, pyarrow.parquet as pq
from searchlab.provenance.file_access import log_file_accesses

for line in sys.stdin:
    directory, log_directory, code = ast.literal_eval(line)
    if not os.fork():
        try:
            os.chdir(directory)
            log_file_accesses(log_directory)
            exec(compile(code, f"{directory}/train.py", "exec"))
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    print(os.wait()[1], flush=True)
"""


@pytest.fixture(scope="module")
def template():
    command = [sys.executable, "-Wignore", "-c", TEMPLATE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        yield process


class SimulatedSweep:
    """Records inputs as the coordinator does."""

    def __init__(self, template):
        self.inputs = {}
        self._template = template
        self.trackers = []

    def start_worker(self, code="", declared=()):
        root = str(Path.cwd())
        strings = frozenset(extract_input_strings(textwrap.dedent(code)))
        declared = tuple(str(Path(name).absolute()) for name in declared)
        self.trackers.append(InputTracker(InputConfig("id", time.time(), root, declared, strings), root))

    def run_trial(self, code, worker=-1, before_result=lambda: None):
        """Return the changes that stop the sweep, with relative paths."""
        if not self.trackers:
            self.start_worker()
        tracker = self.trackers[worker]
        tracker.start_trial()
        print((str(Path.cwd()), tracker.log_directory, textwrap.dedent(code)), file=self._template.stdin)
        assert self._template.stdout.readline() == "0\n"
        before_result()
        reported = tracker.collect_digests()
        changes = describe_reported_changes(self.inputs, reported)
        if not changes:
            updated = self.inputs | select_input_updates(self.inputs, reported)
            self.inputs = {name: digest for name, digest in updated.items() if digest}
        return [change.replace(f"{Path.cwd()}/", "") for change in changes]

    def list_inputs(self):
        return sorted(name.removeprefix(f"{Path.cwd()}/") for name in self.inputs)

    def describe_changes_on_resume(self):
        location = RunLocation.from_current_directory(str(Path.cwd()))
        changes = describe_input_changes(self.inputs, [location], location, must_exist=True)
        return [change.replace(f"{Path.cwd()}/", "") for change in changes]


@pytest.fixture
def sweep(template, tmp_path, monkeypatch):
    (tmp_path / "project/data").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_table(TABLE, 1)
    time.sleep(input_tracker.CLOCK_TOLERANCE_SECONDS)  # so that the table is older than any trial
    sweep = SimulatedSweep(template)
    yield sweep
    for tracker in sweep.trackers:
        tracker.close()


TABLE = "data/train.parquet"
TABLE_CHANGED = [f"{TABLE}, which the trainable reads, has changed"]


def write_table(path=TABLE, value=2):
    pq.write_table(pa.table({"x": [value]}), path)


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


@pytest.mark.parametrize(
    "code",
    [
        f"pq.read_table({TABLE!r})",
        f"pq.ParquetFile({TABLE!r}).read()",
        f"pd.read_parquet(Path({TABLE!r}))",
        "pd.read_parquet('data')",
        "pa.dataset.dataset('data').to_table()",
        f"pa.memory_map({TABLE!r}).read()",
        f"np.memmap({TABLE!r})",
        f"subprocess.run(['cat', {TABLE!r}], capture_output=True)",
        f"process = multiprocessing.get_context('fork').Process(target=open, args=[{TABLE!r}])\n"
        "process.start(); process.join()",
    ],
)
def test_change_is_noticed_however_the_file_is_opened(sweep, code):
    assert sweep.run_trial(code) == sweep.run_trial(code) == []
    write_table()
    assert sweep.describe_changes_on_resume() == TABLE_CHANGED
    assert sweep.run_trial(code) == TABLE_CHANGED


def test_compiled_reader_is_seen(sweep):
    Path("a.csv").write_text("x\n1\n")
    sweep.run_trial("pa.csv.read_csv('a.csv')")
    assert sweep.list_inputs() == ["a.csv"]


def test_script_that_a_subprocess_runs_is_an_input(sweep):
    Path("helper.py").write_text("")
    time.sleep(input_tracker.CLOCK_TOLERANCE_SECONDS)
    sweep.run_trial("subprocess.run([sys.executable, '-S', 'helper.py'])")
    assert sweep.list_inputs() == ["helper.py"]


def test_database_is_an_input_unless_the_trainable_writes_it(sweep):
    code = """
        sqlite3.connect("train.db").execute("select * from t")
        with sqlite3.connect("results.db") as results:
            results.execute("insert into t values (1)")
    """
    for name in ("train.db", "results.db"):
        run_sql(name, "create table t (x)")
    sweep.start_worker(code)
    assert sweep.run_trial(code) == sweep.run_trial(code) == []
    run_sql("train.db", "insert into t values (1)")
    assert sweep.run_trial(code) == ["train.db, which the trainable reads, has changed"]


@pytest.mark.parametrize(
    "code", [f"{TABLE!r}.upper()", "Path('data') / 'train.parquet'", f"""query = "select * from '{TABLE}'" """]
)
def test_file_that_the_code_only_names_is_an_input(sweep, code):
    sweep.start_worker(code)
    assert sweep.run_trial(code) == []
    write_table()
    assert sweep.run_trial(code) == TABLE_CHANGED


def test_names_of_outputs_are_not_inputs():
    code = """
        '''notes.txt'''
        OUTPUT = "model.pt"
        def train(model, table="train.csv"):
            torch.save(model, OUTPUT)
            frame.to_csv(Path("out") / "predictions.csv")
        if __name__ == "__main__":
            train("test.csv")
    """
    assert extract_input_strings(textwrap.dedent(code)) == {"train.csv"}


def test_outputs_that_only_the_script_writes_are_not_inputs():
    code = """
        parser.add_argument("--data", default="train.csv")
        parser.add_argument("-o", "--output-file", default="model.pt")
        open("labels.csv", "rb")
        if args.save:
            torch.save(model, args.output_file)
            open("log.txt", "a")
            Path("metrics.json").write_text(metrics)
    """
    assert {name for name in extract_input_strings(textwrap.dedent(code)) if "." in name} == {"train.csv", "labels.csv"}


def test_lock_file_is_no_input(sweep):
    Path("cache.lock").touch()
    code = "open('cache.lock', 'r+')"
    sweep.start_worker(code)
    assert sweep.run_trial(code) == sweep.list_inputs() == []


def test_worker_that_first_reads_a_file_after_its_change_reports_it(sweep):
    code = f"pq.read_table({TABLE!r})"
    sweep.start_worker()
    sweep.start_worker()
    assert sweep.run_trial(code, worker=0) == []
    write_table()
    assert sweep.run_trial(code, worker=1) == TABLE_CHANGED


def test_change_between_the_first_read_and_its_result_is_noticed(sweep):
    assert sweep.run_trial(f"pq.read_table({TABLE!r})", before_result=write_table) == TABLE_CHANGED


def test_change_is_noticed_without_another_open(sweep):
    sweep.run_trial(f"pq.read_table({TABLE!r})")
    Path(TABLE).unlink()
    assert sweep.run_trial("") == [f"{TABLE}, which the trainable reads, is missing"]


def test_unchanged_file_is_hashed_once_and_touching_it_is_no_change(sweep, monkeypatch):
    code = f"pq.read_table({TABLE!r})"
    sweep.run_trial(code)
    with monkeypatch.context() as patch:
        patch.delattr(input_tracker, "compute_input_digest")
        assert sweep.run_trial(code) == []
    Path(TABLE).touch()
    assert sweep.run_trial(code) == []


@pytest.mark.parametrize(
    "write",
    [
        "Path('out.parquet').write_bytes(os.urandom(9))",
        "pq.write_table(pa.table({'x': [os.getpid()]}), 'out.parquet')",
        "pd.DataFrame({'x': [os.getpid()]}).to_parquet('out.parquet')",
        "Path('temp').write_bytes(os.urandom(9)); os.replace('temp', 'out.parquet')",
        "np.memmap('out.parquet')[0] += 1",
        "os.system('echo $$ >> out.parquet')",
    ],
)
@pytest.mark.parametrize("template_code", ["{write}\n{read}", "{read}\n{write}"])
def test_output_that_is_also_read_is_no_input(sweep, write, template_code):
    code = template_code.format(write=write, read="Path('out.parquet').read_bytes()")
    write_table("out.parquet")
    sweep.start_worker(code)
    sweep.start_worker(code)
    assert [sweep.run_trial(code, worker) for worker in (0, 1, 0, 1)] == [[]] * 4
    assert sweep.list_inputs() == []


@pytest.mark.parametrize(
    "code",
    [
        "with tempfile.TemporaryDirectory() as out: frame.to_parquet(f'{out}/a.parquet'); pd.read_parquet(out)",
        "frame.to_parquet('out', partition_cols=['fold']); pd.read_parquet('out')",
        "pa.dataset.write_dataset(pa.table(frame), 'out', format='parquet'); pd.read_parquet('out')",
        "import pyarrow.feather; pa.feather.write_feather(frame, 'a.feather'); pd.read_feather('a.feather')",
        "os.mkdir('temp'); frame.to_csv('temp/a.csv'); os.rename('temp', 'out'); pd.read_csv('out/a.csv')",
        "frame.to_csv('link/a.csv'); pd.read_csv(Path('link/a.csv').resolve())",
    ],
)
def test_output_that_is_read_under_another_path_is_no_input(sweep, code):
    setup = f"""import shutil, tempfile
shutil.rmtree('out', ignore_errors=True)
frame = pd.read_parquet({TABLE!r}).assign(x=os.getpid(), fold=0)
"""
    Path("link").symlink_to("data")
    sweep.start_worker()
    sweep.start_worker()
    assert [sweep.run_trial(setup + code, worker) for worker in (0, 1, 0)] == [[]] * 3
    assert sweep.list_inputs() == [TABLE]


def test_deleting_a_namesake_does_not_make_an_input_an_output(sweep):
    Path("a.csv").write_text("a")
    code = """
        import shutil
        shutil.copy("a.csv", "data/a.csv")
        shutil.rmtree("data")
    """
    sweep.run_trial(code)
    assert sweep.list_inputs() == ["a.csv"]


def test_cache_that_another_worker_wrote_is_no_input(sweep):
    sweep.run_trial("pq.write_table(pa.table({'x': [1]}), 'cache.parquet')")
    sweep.start_worker()
    sweep.run_trial("pq.read_table('cache.parquet')")
    assert sweep.list_inputs() == []


def test_package_metadata_and_library_caches_are_no_inputs(sweep, tmp_path):
    for path in (Path("lib/a-1.dist-info/METADATA"), tmp_path / "cache/library/weights"):
        path.parent.mkdir(parents=True)
        path.write_text("Name: a\nVersion: 1\n")
    code = """
        import importlib.metadata
        sys.path.append(os.path.abspath("lib"))
        assert importlib.metadata.version("a") == "1"
        Path("../cache/library/weights").read_text()
        Path("/proc/meminfo").read_text()
    """
    sweep.run_trial(code)
    assert sweep.list_inputs() == []


def test_every_file_counts_also_in_a_hidden_directory(sweep):
    Path(".shards").mkdir()
    for index in range(150):
        Path(f".shards/{index:03}.txt").write_text("a")
    code = "[Path(name).read_text() for name in sorted(glob.glob('.shards/*.txt'))]"
    assert sweep.run_trial(code) == []
    Path(".shards/149.txt").write_text("b")
    assert sweep.run_trial(code) == [".shards/149.txt, which the trainable reads, has changed"]


@pytest.mark.parametrize(
    ("code", "declared", "pattern"),
    [
        ("[pq.read_table(path) for path in Path('data').iterdir()]", [], "data/*.parquet"),
        ("pd.read_parquet('data')", [], "data/**"),
        ("", ["data"], "data/**"),
    ],
)
def test_file_added_to_an_input_directory_is_a_change(sweep, code, declared, pattern):
    sweep.start_worker(declared=declared)
    assert sweep.run_trial(code) == []
    write_table("data/leak.parquet")
    detail = "which the trainable reads (the newest is data/leak.parquet)"
    expected = [f"a file was added to or removed from {pattern}, {detail}"]
    assert sweep.describe_changes_on_resume() == sweep.run_trial(code) == expected


def test_cache_in_a_declared_directory_is_no_input(sweep):
    sweep.start_worker(declared=["data"])
    code = "Path('data/labels.cache').write_bytes(os.urandom(9))"
    assert sweep.run_trial(code) == sweep.run_trial(code) == []
    assert sweep.list_inputs() == [TABLE]


def test_declared_file_is_an_input_even_if_the_trainable_writes_it(sweep):
    sweep.start_worker(declared=[TABLE])
    assert sweep.run_trial("") == []
    assert sweep.run_trial(f"Path({TABLE!r}).write_text('b')") == TABLE_CHANGED


def test_file_that_only_nodes_have_is_compared_between_them():
    recorded = select_input_updates({}, {"/node/data.csv": "1"})
    assert describe_reported_changes(recorded, {"/node/data.csv": "2"})
    location = RunLocation(None, "/")
    assert describe_input_changes(recorded, [location], location, must_exist=True) == []


def test_large_file_is_hashed_whole_and_matches_its_format_1_digest(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    path = tmp_path / "large.bin"
    size = 2 * file_digest.MAX_BLOCKS * 2**20
    with path.open("wb") as file:
        file.truncate(size)
    old_inputs = {path.name: hashlib.sha256(str(size).encode() + bytes(size // 2)).hexdigest()[:16]}
    new_inputs = {path.name: compute_file_digest(path)}
    locations = [RunLocation(None, str(tmp_path))]
    assert describe_changed_files(old_inputs, locations) == describe_reported_changes(old_inputs, new_inputs) == []
    assert select_input_updates(old_inputs, new_inputs) == new_inputs
    assert are_inputs_equal(old_inputs, new_inputs)
    with path.open("r+b") as file:
        file.seek(-1, os.SEEK_END)  # between the sampled blocks
        file.write(b"x")
    assert describe_changed_files(new_inputs, locations) == [f"{path}, which the trainable reads, has changed"]
    assert not are_inputs_equal(new_inputs, {path.name: compute_file_digest(path)})
