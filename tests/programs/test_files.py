"""The files that a function or command writes: whose they are, and which epoch they belong to."""

from pathlib import Path

import pytest
from inline import run_inline
from scripts import list_losses, read_kept_files, sweep_script, write_script

from searchlab import UserError

REPORT_STATEMENTS = {"function": "log_metrics({'loss': loss})", "command": "print(f'loss={loss}')"}
SAVE = "Path('model.pt').write_text(f'{x} {epoch}')"
each_kind = pytest.mark.parametrize("kind", REPORT_STATEMENTS)


def build_loop(*statements, losses="[3, 2, 1, 2, 3]", start="0"):
    return f"for epoch, loss in list(enumerate({losses}, 1))[{start}:]:\n" + "".join(f"    {s}\n" for s in statements)


@each_kind
@pytest.mark.parametrize("saves_first", [True, False])
def test_kept_weights_are_the_best_epochs_whatever_the_order(kind, saves_first):
    statements = [SAVE, REPORT_STATEMENTS[kind]][:: 1 if saves_first else -1]
    log = "with open('train.log', 'a') as file: file.write(str(epoch))"
    sweep = sweep_script(build_loop(*statements, log) + "Path('done.txt').write_text('done')", kind, params={"x": 1})
    assert read_kept_files(sweep) == {"model.pt": "1.0 3", "train.log": "12345", "done.txt": "done"}
    assert sweep.checkpoint_warning is None


@pytest.mark.parametrize("losses", [[1, 2, 3], [2, 1, 3]])
def test_save_before_training_does_not_shift_the_epochs_of_later_saves(losses):
    loop = build_loop("time.sleep(1 if epoch == 2 else 0)", REPORT_STATEMENTS["function"], SAVE, losses=losses)
    sweep = sweep_script(f"epoch = 0\n{SAVE}\n{loop}", params={"x": 1})
    assert read_kept_files(sweep) == {"model.pt": f"1.0 {losses.index(1) + 1}"}


@each_kind
def test_stopped_finalist_may_save_after_its_last_report(kind):
    body = build_loop(REPORT_STATEMENTS[kind], "time.sleep(0.05)", SAVE, losses="[x + 3, x + 2, x + 1]")
    space = write_script(body, kind, epochs=3, asha={"grace": 2}, trials=3, params={"x": {"choices": [0, 1, 2]}})
    sweep = run_inline(space | {"start": [{"x": 0}]}, workers=1)
    assert "stopped" in [trial.state for trial in sweep.trials]
    for trial in sweep.finalists:
        assert read_kept_files(sweep, trial) == {"model.pt": f"{float(trial.params['x'])} {trial.epochs}"}


@pytest.mark.parametrize("epochs", [None, 5])
def test_weights_that_are_saved_only_at_the_end_are_labelled(epochs):
    sweep = sweep_script(build_loop(REPORT_STATEMENTS["function"]) + SAVE, epochs=epochs)
    assert read_kept_files(sweep) == {"model.pt": "0.0 5"}
    assert (sweep.best.best.number, sweep.best.checkpoint_epoch.number) == (3, 5)
    assert "scored best at epoch 3, but its model.pt is from epoch 5" in sweep.checkpoint_warning


def test_weights_of_another_epoch_are_labelled_in_a_finalist_that_did_not_win(caplog):
    body = build_loop(REPORT_STATEMENTS["function"], losses="[2 - x, 2 * x]") + SAVE
    sweep = sweep_script(body, trials=2, epochs=2, asha=False, params={"x": {"choices": [0, 1]}}, sampler="grid")
    mismatch = "Trial 1 scored best at epoch 1, but its model.pt is from epoch 2."
    assert sweep.best.number == 0
    assert sweep.checkpoint_warning.startswith(mismatch)
    sweep.fetch_checkpoint(sweep.trials[1])
    assert mismatch in caplog.text


def test_checkpoint_that_the_program_replaces_under_a_new_name_is_kept():
    replace = "for path in context.trial_directory.iterdir(): path.unlink()"
    save = "(context.trial_directory / f'epoch={epoch}.ckpt').write_text('')"
    sweep = sweep_script(build_loop(REPORT_STATEMENTS["function"], replace, save))
    assert sweep.best.kept.file_epochs == {"epoch=3.ckpt": 3, "epoch=5.ckpt": 5}
    assert read_kept_files(sweep).keys() == {"epoch=3.ckpt", "epoch=5.ckpt"}


def write_project_files():
    names = ["model.pt", "out/best.pt", "data/train.txt", "images/a/1.txt", "../shared/size.txt", "../models/last.pt"]
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("1")
    return names


@each_kind
def test_relative_paths_read_the_project_and_never_write_to_it(kind):
    names = write_project_files()
    body = """
    for path in (Path("model.pt"), Path("out").resolve() / "best.pt", Path("../models/last.pt")):
        path.write_text(str(x))
    inputs = ["data/train.txt", "../shared/size.txt", *Path("images").rglob("*.txt")]
    log_metrics({"loss": x + sum(int(Path(name).read_text()) for name in inputs)})
    """
    sweep = sweep_script(body, kind, trials=2)
    for trial in sweep.trials:
        x = trial.params["x"]
        assert trial.value == x + 3
        assert read_kept_files(sweep, trial) == dict.fromkeys(["model.pt", "out/best.pt", "models/last.pt"], str(x))
    assert {Path(name).read_text() for name in names} == {"1"}
    assert {Path(path).name for path in sweep.inputs} >= {"train.txt", "size.txt", "1.txt"}


@each_kind
def test_deleting_and_renaming_leave_the_project_as_it_is(kind):
    names = write_project_files()
    Path("empty").mkdir()
    body = """
    import shutil

    shutil.rmtree("images")
    shutil.rmtree("data")
    os.remove("out/best.pt")
    os.rmdir("empty")
    os.replace("../models/last.pt", "model.pt")
    log_metrics({"loss": sum(map(os.path.exists, ["images", "data", "out/best.pt", "empty", "../models/last.pt"]))})
    """
    assert sweep_script(body, kind).best.value == 0
    assert {Path(name).read_text() for name in names} == {"1"}
    assert Path("empty").is_dir()


def test_program_in_another_language_has_private_files_too():
    names = write_project_files()
    loop = 'for n in 3 1 2; do echo "loss=$n"; echo -n "$1 $n" | tee model.pt > out/best.pt; sleep 0.3; done'
    Path("train.sh").write_text(f"#!/bin/bash\ncat data/train.txt ../shared/size.txt || exit 1; echo\n{loop}")
    sweep = sweep_script("pass", "command", command=["./train.sh", "${x}"], trials=2)
    for trial in sweep.trials:
        assert read_kept_files(sweep, trial) == dict.fromkeys(["model.pt", "out/best.pt"], f"{trial.params['x']} 1")
    assert {Path(name).read_text() for name in names} == {"1"}


def test_program_that_would_continue_the_users_own_run_is_refused():
    Path("model.pt").write_text("earlier run")
    with pytest.raises(UserError, match=r"reads model\.pt in .* and then overwrites it"):
        sweep_script("Path('model.pt').read_text()\n" + build_loop(SAVE, REPORT_STATEMENTS["function"]))
    assert Path("model.pt").read_text() == "earlier run"


RESUME_EXPRESSION = "int(Path('model.pt').read_text().split()[1]) if Path('model.pt').exists() else 0"


@pytest.mark.parametrize(
    ("start", "statements", "expected_epochs"),
    [
        (RESUME_EXPRESSION, [SAVE, "yield loss"], "12345"),
        (RESUME_EXPRESSION, ["yield loss", SAVE], "123345"),
        (RESUME_EXPRESSION, [f"if epoch % 2 == 0: {SAVE}", "yield {'loss': loss, 'epoch': epoch}"], "123345"),
        ("0", [SAVE, "yield loss"], "12312345"),
        ("0", ["yield loss"], "12312345"),
    ],
)
def test_epoch_numbers_are_right_after_an_interruption(tmp_path, start, statements, expected_epochs):
    log = tmp_path / "epochs.log"
    record = f"with open('{log}', 'a') as file: file.write(str(epoch))"
    losses = "[n + (time.time() % 1) / 10 for n in (5, 4, 3, 1, 2)]"  # no two runs agree exactly
    space = write_script(build_loop(record, *statements, losses=losses, start=start))
    assert run_inline(space, workers=1, crash_after=3).trials[0].epochs == 3
    sweep = run_inline(space)
    assert list(map(int, list_losses(sweep.best))) == [5, 4, 3, 1, 2]
    assert log.read_text() == expected_epochs


def test_trial_starts_again_if_its_checkpoint_was_cut_short():
    space = write_script(build_loop(SAVE, "yield loss", start=RESUME_EXPRESSION))
    (path,) = run_inline(space, workers=1, crash_after=2).path.glob("trials/**/model.pt")
    path.write_text("")
    sweep = run_inline(space)
    assert list_losses(sweep.best) == [3, 2, 1, 2, 3]
    assert read_kept_files(sweep) == {"model.pt": "0.0 3"}
