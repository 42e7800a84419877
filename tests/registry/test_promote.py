import json
import shutil
import sys
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
import toy
from inline import run_inline

from searchlab import Failure, Predictor, UserError, check_space, load_registered, promote
from searchlab.registry.champion import compare_with_champion
from searchlab.registry.client import Champion, fetch_model, list_versions, open_registry, roll_back_champion
from searchlab.report.models import select_reported_trial
from searchlab.store import Store
from searchlab.tracking.client import create_client
from searchlab.video.data import EncoderInfo
from searchlab.video.training_data import get_encoder_info

GOOD = {"blur": 0.2}
BETTER = {"blur": 0.2, "memory": 0.6}


def get_outcomes(promotion):
    return {check.name: check.outcome for check in promotion.manifest.checks}


def test_version_stores_its_metadata_and_loads_without_its_sweep(run_sweep):
    sweep = run_sweep(GOOD)
    promotion = promote()
    assert get_outcomes(promotion) == dict.fromkeys(["loading", "score", "causality", "streaming"], "passed") | {
        "champion": "not made"
    }
    version = create_client().get_model_version_by_alias("s", "champion")
    assert version.run_id == sweep.read_run_ids()["1"]
    assert (version.tags["params.blur"], version.tags["data_fingerprint"]) == ("0.2", sweep.data.fingerprint)
    assert version.tags["code_version"] in version.description
    assert promote().version == promote().replaced == 1

    videos = sweep.open_dataset().videos("val")
    shutil.rmtree(sweep.path)
    Store().remove("d")
    registered = fetch_model("s")
    assert registered == fetch_model("s@champion") == fetch_model("s/1")
    assert get_encoder_info(registered) == EncoderInfo("s/1", ["d0", "d1", "d2"], ["d3", "d4", "d5", "d6"])
    assert registered.load_model().score(videos)["accuracy"] == sweep.best.value
    pins = (registered.path / "requirements.txt").read_text().split()
    assert f"numpy=={np.__version__}" in pins
    assert not [pin for pin in pins if pin.startswith(("searchlab", "centroids", "ray"))]


def test_version_runs_its_bundled_code_after_an_upgrade(run_sweep, monkeypatch):
    sweep = run_sweep(GOOD)
    promote()
    videos = sweep.open_dataset().videos("val")
    monkeypatch.setitem(sys.modules, "centroids", None)
    monkeypatch.delattr("searchlab.metrics.phases.compute_strict_means")
    assert load_registered("s").score(videos)["accuracy"] == sweep.best.value


@pytest.mark.parametrize(
    ("fault", "message"),
    [("scrambled", "score check failed"), ("peek", "causality check failed"), ("unloadable", "the export lacks")],
)
def test_failed_check_leaves_the_registry_unchanged(run_sweep, home, fault, message):
    sweep = run_sweep(BETTER | {"fault": fault})
    promote(trial=0)
    assert sweep.best.number == 1
    with pytest.raises(UserError, match=message):
        promote(replace_champion=True)
    assert [(version.version, version.aliases) for version in list_versions("s")] == [(1, ["champion"])]
    assert not list(home.glob("models/.draft*"))


def test_champion_is_replaced_only_by_a_model_no_worse_on_the_same_data(run_sweep, publish_dataset):
    run_sweep(GOOD, BETTER, BETTER | {"offline": True}, finalists=4)
    promote(trial=1)
    with pytest.raises(UserError, match="worse than the champion"):
        promote(trial=0)
    with pytest.raises(UserError, match="this model is offline"):
        promote(trial=3)
    assert get_outcomes(promote(trial=2))["champion"] == "passed"

    publish_dataset("other", seed=1)
    run_sweep(BETTER, name="elsewhere", data="other")
    with pytest.raises(UserError, match=r"was scored on d \(.*cannot be compared.*--model.*--replace"):
        promote(model="s")
    assert fetch_model("s").version == 2
    assert promote(model="s", replace_champion=True).version == 3

    assert [roll_back_champion("s"), roll_back_champion("s")] == [(3, 2), (2, 1)]
    with pytest.raises(UserError, match="first champion"):
        roll_back_champion("s")
    assert roll_back_champion("s", 3) == (1, 3)
    with pytest.raises(UserError, match="no version 9"):
        roll_back_champion("s", 9)
    with open_registry() as registry, pytest.raises(Failure, match="Another client moved"):
        registry.set_champion_alias("s", 1, expected_version=2)
    assert fetch_model("s").version == 3


def test_causality_test_decides_for_a_model_that_declares_nothing(run_sweep):
    undeclared = {"declares_online": False}
    sweep = run_sweep(GOOD | undeclared, BETTER | undeclared | {"fault": "peek"})
    manifest = promote(trial=1).manifest
    assert (manifest.causal, manifest.offline) == (True, False)
    assert Predictor("s").push(np.array([2.0, 0, 0, 0])).phase == "a"

    assert sweep.best.number == 2
    with pytest.raises(UserError, match="is online, and this model is offline"):
        promote()
    manifest = promote(model="lookahead").manifest
    assert (manifest.causal, manifest.labels) == (False, ["offline"])
    with pytest.raises(UserError, match="is offline"):
        Predictor("lookahead")


def test_model_that_cannot_be_tested_does_not_replace_a_causal_champion(run_sweep):
    promote(run_sweep(GOOD))
    champion = Champion("s", 1, "", fetch_model("s").manifest)
    untested = champion.manifest.model_copy(update={"causal": False})
    with pytest.raises(UserError, match="passed the causality test, which could not be run"):
        compare_with_champion(untested, champion, None, skip=False)


def test_only_an_offline_property_marks_a_sweep(run_sweep):
    assert run_sweep({"offline": True}).labels == []
    sahc = {"data": "d", "params.lookahead": True}
    assert check_space("sahc", overrides=sahc).offline


def test_changed_input_file_prevents_promotion(tmp_path):
    words = tmp_path / "words.txt"
    words.write_text("old")
    sweep = run_inline(toy.make_space(trials=1, inputs=[str(words)]))
    words.write_text("newer")
    with pytest.raises(UserError, match=r"cannot be promoted: .*words\.txt.* has changed"):
        promote(sweep)


def test_concurrent_promotions_end_with_the_better_champion(run_sweep):
    run_sweep(GOOD, BETTER)
    with ProcessPoolExecutor(3, get_context("spawn")) as pool:
        attempts = [pool.submit(promote, trial=trial) for trial in (2, 1, 2)]
    for error in filter(None, (attempt.exception() for attempt in attempts)):
        assert isinstance(error, UserError), error
        assert "worse than the champion" in str(error)
    assert fetch_model("s").manifest.trial == 2
    assert [version.tags["trial"] for version in list_versions()] in (["2"], ["1", "2"])


def test_plain_checkpoint_is_registered_with_the_applicable_checks():
    run_inline(toy.make_space(trials=2))
    promotion = promote(model="toy")
    assert [get_outcomes(promotion)[name] for name in ("loading", "restore", "score", "causality")] == [
        "passed",
        "passed",
        "not made",
        "not made",
    ]
    assert "score, not made: Toy has no" in fetch_model("toy").read_card()
    assert load_registered("toy").epoch == 6


def test_report_does_not_call_a_trial_the_champion_after_it_has_trained_further():
    promote(run_inline(toy.make_space(trials=1, epochs=2)))
    reported = select_reported_trial(run_inline(toy.make_space(trials=1, epochs=4)))
    assert reported.role == "the configuration of the champion, sweep/1, trained further or again"


def test_user_code_is_bundled_with_its_imports_and_resource_files(run_sweep, tmp_path, monkeypatch):
    project = tmp_path / "project"
    library_directory = tmp_path / "library"
    (project / "parts").mkdir(parents=True)
    library_directory.mkdir()
    shutil.copy(run_sweep().source.root + "/centroids.py", project / "parts" / "base.py")
    (library_directory / "lab_tools.py").write_text("SCALE = 2\n")
    monkeypatch.syspath_prepend(library_directory)
    (project / "vocabulary.json").write_text("[1]")
    (project / "unnamed.txt").write_text("private")
    (project / "mine.py").write_text(
        "import json, pathlib, lab_tools, parts.base, searchlab.errors\nfrom searchlab import Context\n"
        "WORDS = json.loads(pathlib.Path(__file__).with_name('vocabulary.json').read_text())\n"
        "class Mine(parts.base.Centroids):\n"
        "    class Model(parts.base.Model):\n"
        "        def raise_error(self): raise searchlab.errors.UserError(f'{WORDS * lab_tools.SCALE}')\n"
    )
    run_sweep(name="mine", trainable=f"{project}/mine.py:Mine")
    promote(model="b")
    shutil.rmtree(project)
    with pytest.raises(UserError, match=r"\[1, 1\]"):
        load_registered("b").raise_error()
    assert [file.name for file in (fetch_model("b").path / "beside").iterdir()] == ["vocabulary.json"]
    assert {"mine.py", "parts/base.py", "lab_tools.py"} < set(
        zipfile.ZipFile(fetch_model("b").path / "sources.zip").namelist()
    )


def test_errors_name_the_invalid_input(run_sweep):
    sweep = run_sweep(GOOD, BETTER, {"blur": 0, "fault": "unstable"}, finalists=1, seed=1)
    for options, message in [
        ({"trial": 9}, "no trial 9"),
        ({"trial": -1}, "no trial -1"),
        ({"trial": 3}, "diverged"),
        ({"trial": 0}, r"finalists \(2\), not trial 0"),
        ({"model": "a/b"}, "cannot name a model"),
    ]:
        with pytest.raises(UserError, match=message):
            promote(sweep, **options)
    with pytest.raises(UserError, match="no usable trial"):
        promote(run_sweep(name="nan", seed=1, params={"fault": "unstable"}))
    with pytest.raises(UserError, match="neither `export` nor `save`"):
        promote(run_inline(toy.make_space(trainable=f"{toy.__file__}:NoCheckpoints", trials=1)))
    assert list_versions() == []

    promote(sweep, model="phases")
    create_client().create_registered_model("foreign")
    create_client().create_model_version("foreign", str(sweep.path))
    for reference, message in [
        ("phase", "Did you mean 'phases'"),
        ("phases@best", "no alias 'best'"),
        ("phases/2", "no version 2"),
        ("phases/x", "does not name a model"),
        ("foreign/1", "not registered by `searchlab promote`"),
    ]:
        with pytest.raises(UserError, match=message):
            fetch_model(reference)
    manifest = fetch_model("phases").path / "searchlab.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        fetch_model("phases")


def test_model_card_escapes_class_names(run_sweep, publish_dataset):
    publish_dataset("odd", classes=("<img src=x>", "[a](b)", "**c**"))
    promote(run_sweep(data="odd"))
    assert r"Phases: \<img src=x\>, \[a\](b), \*\*c\*\*." in fetch_model("s").read_card()


def test_deleted_version_is_not_found(run_sweep):
    run_sweep(GOOD)
    promote()
    run_sweep(BETTER, name="t")
    promote("t", model="s")
    assert [fetch_model(reference).version for reference in ("s", "s/1", "s@champion")] == [2, 1, 2]
    create_client().delete_model_version("s", "1")
    for reference in ("s/1", "s/0"):
        with pytest.raises(UserError, match="has no version"):
            fetch_model(reference)


def test_validation_does_not_wait_for_threads_of_the_model(run_sweep, tmp_path):
    shutil.copy(run_sweep().source.root + "/centroids.py", tmp_path / "base.py")
    (tmp_path / "threaded.py").write_text(
        "import threading, time, base\n"
        "class Threaded(base.Centroids):\n"
        "    class Model(base.Model):\n"
        "        def __init__(self, *args):\n"
        "            super().__init__(*args)\n"
        "            threading.Thread(target=time.sleep, args=[600]).start()\n"
    )
    sweep = run_sweep(name="threaded", trainable=f"{tmp_path}/threaded.py:Threaded")
    start_time = time.monotonic()
    assert promote(sweep).version == 1
    assert time.monotonic() - start_time < 600
