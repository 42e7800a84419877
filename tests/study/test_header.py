import json
import math

import pytest
import toy
from inline import run_inline

from searchlab import UserError, open_sweep
from searchlab.space.schema import AshaSettings, Distribution, Resources, Space
from searchlab.study.header import migrate_format_1, read_header, write_header

FORMAT_1_SPACE = {
    "trainable": "toy.py:Toy",
    "metric": ["loss"],
    "mode": ["min"],
    "epochs": 9,
    "resources": {"cpu": 2.0},
    "asha": {"grace": 2},
    "params": {"x": {"low": -3.0, "high": 3.0}, "widths": [8, 4]},
}
FORMAT_2_SPACE = FORMAT_1_SPACE | {
    "data": None,
    "trials": None,
    "time": None,
    "seed": 0,
    "seeds": 1,
    "resources": {"cpu": 2.0, "gpu": "auto"},
    "trial_timeout": None,
    "storage": None,
    "sampler": "auto",
    "asha": {"grace": 2, "reduction": None},
    "finalists": 3,
    "assess": {},
    "params": {
        "x": {"choices": None, "low": -3.0, "high": 3.0, "log": False, "step": None, "when": {}},
        "widths": [8, 4],
    },
    "start": [],
    "constraints": [],
}


def read_document(sweep):
    return json.loads((sweep.path / "sweep.json").read_text())


def edit_document(sweep, **changes):
    (sweep.path / "sweep.json").write_text(json.dumps(read_document(sweep) | changes))


def test_space_is_stored_with_every_default():
    document = read_document(run_inline(toy.make_space(trials=1)))
    space = document["space"]
    assert list(document) == [
        "format",
        "id",
        "created",
        "searchlab",
        "space",
        "data",
        "places",
        "planned",
        "offline",
        "source",
        "defaults",
        "wider_bounds",
        "space_directory",
    ]
    assert document["format"] == 2
    assert space.keys() == Space.model_fields.keys()
    assert space["resources"].keys() == Resources.model_fields.keys()
    assert space["asha"].keys() == AshaSettings.model_fields.keys()
    assert space["params"]["x"].keys() == Distribution.model_fields.keys()


def test_keys_stored_as_null_still_default_to_none():
    """A space treats null as absent, so another default for one of these keys needs a new format."""
    sections = {Space: FORMAT_2_SPACE, AshaSettings: {"grace": None, "reduction": None}}
    sections[Distribution] = dict.fromkeys(["choices", "low", "high", "step"])
    for model, values in sections.items():
        assert all(model.model_fields[key].default is None for key, value in values.items() if value is None)


def test_non_finite_params_round_trip(tmp_path):
    space = Space.model_validate(FORMAT_1_SPACE | {"params": {"x": {"choices": [1.0, math.inf]}, "y": -math.inf}})
    header = read_header(run_inline(toy.make_space(trials=1)).path)
    write_header(tmp_path, header.model_copy(update={"space": space}))
    assert read_header(tmp_path).space.params == space.params


@pytest.mark.parametrize("changes", [{}, {"asha": False, "assess": False, "finalists": 1}])
def test_migration_fills_in_the_format_1_defaults(changes):
    migrated = migrate_format_1({"format": 1, "id": "a", "space": FORMAT_1_SPACE | changes})
    assert migrated == {"format": 2, "id": "a", "space": FORMAT_2_SPACE | changes}


def test_format_1_is_unchanged_by_reading_and_upgraded_by_resuming():
    sweep = run_inline(toy.make_space(trials=2))
    edit_document(sweep, format=1, space=sweep.space.model_dump(mode="json", exclude_defaults=True))
    format_1_bytes = (sweep.path / "sweep.json").read_bytes()
    assert open_sweep().space == sweep.space
    assert (sweep.path / "sweep.json").read_bytes() == format_1_bytes
    resumed = run_inline(toy.make_space(trials=3))
    assert (resumed.id, len(resumed.trials)) == (sweep.id, 3)
    assert read_document(resumed)["format"] == 2


def test_resume_reports_only_the_keys_that_differ():
    run_inline(toy.make_space(trials=1))
    run_inline(toy.make_space(trials=1, seed=0, sampler="auto", asha=True))
    with pytest.raises(UserError) as error:
        run_inline(toy.make_space(trials=2, seed=5, finalists=3))
    assert [line for line in str(error.value).splitlines() if line.startswith("  - ")] == [
        "  - seed was not set, and is now 5"
    ]


def test_later_format_is_rejected():
    edit_document(run_inline(toy.make_space(trials=1)), format=99)
    with pytest.raises(UserError, match="Upgrade"):
        open_sweep()
