import argparse
import json
import shutil
import sys
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from inline import run_inline, use_inline_executor
from running import wait_until
from scripts import list_losses, read_kept_files, sweep_script, write_script

import searchlab
from searchlab import Context, UserError, check_space
from searchlab.provenance.resource_files import ResourceFiles
from searchlab.trainable.arguments import find_options, format_override
from searchlab.trainable.command import Command

PARSER = """
parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int)
parser.add_argument("--name")
parser.add_argument("--amp", action="store_true")
parser.add_argument("--no-bias", dest="bias", action="store_false")
parser.add_argument("--shuffle", action=argparse.BooleanOptionalAction)
parser.add_argument("--augment", type=bool, default=True)
parser.add_argument("--widths", type=int, nargs="+")
parser.add_argument("--tags", action="append")
parser.add_argument("-d", "--decay", type=float)
"""
TEXTS = st.text("ab1 ,'\"\\=:[]{}()$;*-é\n")
NUMBERS = st.floats(allow_nan=False)


def build_arguments(words, params, script="", json_path=Path("params.json")):
    return Command(words).build_arguments(params, Context(seed=7), find_options([script]), json_path)


@given(
    st.fixed_dictionaries(
        dict.fromkeys(["amp", "bias", "shuffle", "augment"], st.booleans())
        | {"batch_size": st.integers(), "name": TEXTS.filter("--".__ne__), "decay": st.none() | NUMBERS}
        | {"widths": st.lists(st.integers(), min_size=1), "tags": st.lists(st.just("a b"), min_size=1)}
    )
)
def test_argparse_receives_each_value(params):
    namespace = {"argparse": argparse}
    exec(PARSER, namespace)
    assert vars(namespace["parser"].parse_args(build_arguments(["${args}"], params, PARSER))) == params


@given(st.recursive(TEXTS | st.sampled_from([None, True, "null", "1", "1e3", 1]) | NUMBERS, st.lists, max_leaves=4))
def test_hydra_receives_each_value(value):
    parsed = OverridesParser.create().parse_override(f"a.b={format_override(value)}").value()
    assert repr(parsed) == repr(value)


def test_macros():
    words = ["--lr", "${lr}", "--off", "${off}", "s${seed}", "$${seed}", "${now:%H}", "${args}", "${args_json_file}"]
    params = {"lr": 0.1, "net.on": False, "sizes": [1, 2]}
    expected = ["--lr", "0.1", "s7", "${seed}", "${now:%H}", "--net.on=False", "--sizes=[1, 2]", "params.json"]
    assert build_arguments(words, params) == expected
    assert json.loads(Path("params.json").read_text()) == params


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"command": "python train.py"}, "a command is a list"),
        ({"command": ["pythn", "train.py", "${args}"]}, "the program pythn was not found on PATH"),
        ({"command": ["train.py", "${args}"]}, r"Write \[python, train.py"),
        ({"command": ["python", "trian.py", "${args}"]}, "does not exist.*Did you mean 'train.py'"),
        ({"command": ["python", "train.py", "${arg}"]}, "neither a macro nor a parameter. Did you mean 'args'"),
        ({"command": ["python", "train.py"]}, "would not receive x"),
        ({"command": ["python", "train.py", "${args}", "${epochs}"]}, "needs the key `epochs`"),
        ({"metric_patterns": {"loss": "loss"}}, "needs one group"),
        ({"params": {"x": {"low": 0, "high": 1}}}, "would search only integers"),
        ({"trainable": "sahc"}, "not both"),
    ],
)
def test_invalid_command_is_rejected_before_any_trial(changes, expected):
    with pytest.raises(UserError, match=expected):
        check_space(write_script("pass", "command", **changes))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"metric_patterns": {"loss": "lost (.+)"}}, r"matched no number in the output. Its last output:\nthe end"),
        ({"params": {"y": 1}}, "unrecognized arguments: --y=1"),
    ],
)
def test_sweep_stops_at_the_first_trial_with_the_programs_output(changes, expected):
    with pytest.raises(UserError, match=expected):
        run_inline(write_script("print('the end')", "command", trials=5, **changes), workers=1)
    assert len(searchlab.open_sweep().trials) == 1


def test_exit_code_is_reported_at_once_with_the_programs_output(caplog):
    (trial,) = sweep_script("print('loss=1'); print('no GPU', file=sys.stderr); sys.exit(3)", "command").trials
    assert (trial.state, trial.error) == ("failed", "loss=1\nno GPU\nIts process exited with code 3.")
    assert trial.error in caplog.text


def test_score_that_is_logged_and_printed_counts_once():
    body = "for loss in (1 / 3, 1 / 7):\n    print(f'loss={loss:.2f}')\n    log_metrics({'loss': loss})"
    assert list_losses(sweep_script(body, "command").best) == [0.33, 1 / 7]


def test_program_that_buffers_is_read_as_it_prints():
    """Like any program that uses C's stdio, sed would keep its output to a pipe until it exits."""
    Path("train.sh").write_text("(seq 5; exec sleep 600) | sed 's/^/loss=/'")
    sweep = sweep_script("pass", "command", command=["sh", "train.sh"], params={}, epochs=2)
    assert list_losses(sweep.best) == [1, 2]


def test_sweep_resumes_with_the_stored_script_and_its_imports(project, monkeypatch):
    Path("src").mkdir()
    Path("src/run-it.py").write_text("import values\nprint(f'loss={values.LOSS}')")
    Path("src/values.py").write_text("LOSS = 1")
    space = write_script("pass", "command", command=["python", str(project / "src/run-it.py"), "${args}"])
    run_inline(space)
    Path("src/values.py").write_text("LOSS = 2")
    with pytest.raises(UserError, match=r"code changed, in src/values\.py"):
        run_inline(space)
    shutil.rmtree("src")
    use_inline_executor(monkeypatch)
    assert [trial.value for trial in searchlab.resume_sweep(overrides={"trials": 2}).trials] == [1, 1]


def test_script_outside_the_working_directory_reads_its_relative_paths(tmp_path):
    Path("loss.txt").write_text("4")
    (tmp_path / "train.py").write_text("print('loss=' + open('loss.txt').read())")
    assert (
        sweep_script("pass", "command", command=[sys.executable, str(tmp_path / "train.py")], params={}).best.value == 4
    )


HYDRA_APP = """\
import argparse
from pathlib import Path

import hydra

argparse.ArgumentParser._check_help = lambda *_: None  # Hydra 1.3 does not start on Python 3.14 without this.

@hydra.main(config_path="conf", config_name="config", version_base="1.1")
def main(config):
    offset = int(Path(hydra.utils.to_absolute_path("data/offset.txt")).read_text())
    for epoch in range(config.epochs):
        print(f"Epoch {epoch}: valid loss {config.optimizer.lr + offset + abs(epoch - 1):.2f}")
        Path("model.pt").write_text(f"{config.name} {config.optimizer.lr} {epoch}")


main()
"""


def test_unchanged_hydra_app():
    files = {"app.py": HYDRA_APP, "data/offset.txt": "10", "conf/optimizer/sgd.yaml": "lr: 1", "outputs/old/a.log": ""}
    files["conf/config.yaml"] = "defaults: [{optimizer: sgd}, _self_]\nepochs: 99\nname: a"
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    space = {
        "command": ["python", "app.py", "${args_no_hyphens}", "epochs=${epochs}"],
        "metric_patterns": {"loss": r"valid loss (\S+)"},
        "params": {"optimizer.lr": {"choices": [3.0, 0.5]}, "name": "b, c=d"},
        "start": [{"optimizer.lr": 0.5}],
    }
    sweep = run_inline(space | {"metric": "loss", "mode": "min", "epochs": 4, "asha": {"grace": 2}}, workers=1)
    assert [(trial.state, trial.value) for trial in sweep.trials] == [("completed", 10.5), ("stopped", 13)]
    assert [text for name, text in read_kept_files(sweep).items() if name.endswith("model.pt")] == ["b, c=d 0.5 1"]
    assert [path.name for path in Path("outputs").iterdir()] == ["old"]
    assert ResourceFiles.from_source(sweep.source).files.keys() >= {"conf/config.yaml", "conf/optimizer/sgd.yaml"}


TORCHRUN_JOB = """\
import os
import sys

import torch
import torch.distributed as distributed

distributed.init_process_group("gloo")
with open(sys.argv[1], "a") as file:
    print(os.getpid(), os.environ["MASTER_PORT"], file=file)
for epoch in range(1, 10**9):
    total = torch.ones(1)
    distributed.all_reduce(total)
    if distributed.get_rank() == 0:
        torch.save(epoch, "model.pt")
    print(f"loss={total.item() * abs(epoch - 2) + distributed.get_rank()}")
"""


def test_torchrun_counts_rank_0_and_ends_every_worker(tmp_path):
    import psutil
    import torch

    Path("job.py").write_text(TORCHRUN_JOB)
    command = ["python", "-m", "torch.distributed.run", "--nproc-per-node=2", "job.py", str(tmp_path / "workers.log")]
    sweep = sweep_script("pass", "command", command=command, params={}, epochs=3)
    assert list_losses(sweep.best) == [2, 0, 2]
    assert torch.load(sweep.fetch_checkpoint(sweep.best) / "model.pt") == 2
    workers = [line.split() for line in (tmp_path / "workers.log").read_text().splitlines()]
    assert len(workers) == 2
    assert workers[0][1] != "29500"
    wait_until(lambda: not any(psutil.pid_exists(int(pid)) for pid, _ in workers))


@pytest.mark.parametrize(("message", "expected_count"), [("no data", 3), ("$0", 5)])
def test_identical_errors_stop_the_sweep_sooner(message, expected_count):
    space = write_script("pass", "command", trials=20) | {"command": ["sh", "-c", f"echo {message}; exit 3", "${x}"]}
    with pytest.raises(searchlab.Failure, match=f"The first {expected_count} trials all failed"):
        run_inline(space, workers=1)
