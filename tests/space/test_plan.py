import pytest
import toy
from media import write_file

from searchlab import UserError, check_space
from searchlab.space.plan import create_fixed_plan

MAPPING_TRAINABLE = """
from dataclasses import dataclass, field

class Net:
    @dataclass
    class Config:
        weights: dict[str, int] = field(default_factory=dict)
        lookahead: bool = False

        @property
        def offline(self):
            return self.lookahead

    def step(self): ...
"""


def plan_configurations(space, configurations):
    plan = check_space(space)
    return create_fixed_plan("retraining", plan.space, plan.source, configurations, seed=1001, seed_count=3)


def test_fixed_plan_has_exactly_the_given_configurations():
    configurations = [{"x": 2.0}, {"x": -1.0, "n": 2}, {}]
    space = toy.make_space(time="1h", trial_timeout=60, start=[{"x": 1}], constraints=["x > 0"])
    plan = plan_configurations(space, configurations)
    assert plan.search_space.initial_params == configurations
    assert plan.trials == 9
    assert plan.space.model_dump(mode="json", exclude_defaults=True) == {
        "trainable": space["trainable"],
        "metric": ["loss"],
        "mode": ["min"],
        "epochs": 9,
        "trial_timeout": 60,
        "sampler": "grid",
        "asha": False,
        "assess": False,
        "seed": 1001,
        "seeds": 3,
        "trials": 9,
        "finalists": 9,
        "params": {"x": 2.0},
    }


def test_fixed_plan_accepts_mapping_values(tmp_path):
    path = write_file(tmp_path / "mapping_net.py", MAPPING_TRAINABLE)
    configurations = [{"weights": {"low": 1}}, {"weights": {"high": 2}}]
    plan = plan_configurations(toy.make_space(trainable=f"{path}:Net", params={}), configurations)
    assert plan.search_space.initial_params == configurations
    assert plan.space.searched["weights"].choices == [{"low": 1}, {"high": 2}]


def test_fixed_plan_errors_begin_with_the_label():
    with pytest.raises(UserError, match=r"^retraining: params\.n: "):
        plan_configurations(toy.make_space(), [{"n": 0}])


@pytest.mark.parametrize(("params", "expected"), [({}, False), ({"lookahead": {"choices": [False, True]}}, True)])
def test_plan_is_offline_if_any_configuration_is(tmp_path, params, expected):
    path = write_file(tmp_path / "mapping_net.py", MAPPING_TRAINABLE)
    assert check_space(toy.make_space(trainable=f"{path}:Net", params=params)).offline is expected


def test_inputs_are_relative_to_the_space_file(tmp_path):
    write_file(tmp_path / "train.csv", "a")
    plan = check_space(toy.write_space(tmp_path, inputs="train.csv"))
    assert plan.space.inputs == [str(tmp_path / "train.csv")]


@pytest.mark.parametrize(
    ("name", "message"),
    [("trian.csv", "does not exist.*Did you mean 'train.csv'"), ("*.csv", "is a pattern"), (".", "the workspace")],
)
def test_invalid_input_path_is_rejected(tmp_path, name, message):
    write_file(tmp_path / "train.csv", "a")
    with pytest.raises(UserError, match=rf"toy\.yaml:1: inputs\.0: .*{message}"):
        check_space(toy.write_space(tmp_path, inputs=[name]))


@pytest.mark.parametrize(("grace", "warning_count"), [(8, 0), (9, 1)])
def test_grace_that_leaves_no_rung_gives_a_warning(grace, warning_count):
    warnings = check_space(toy.make_space(epochs=9, asha={"grace": grace})).warnings
    assert sum("no trial stops early" in warning for warning in warnings) == warning_count
