"""`optimizer.lr` searches one field of a nested config."""

from dataclasses import make_dataclass

import nested_configs
import pytest
from inline import run_inline
from nested_configs import Nested, Optimizer, Schedule

from searchlab import UserError, check_space
from searchlab.space.constraints import Constraint
from searchlab.trainable.config import ConfigFields

SPACE = {"trainable": f"{nested_configs.__file__}:Nested", "metric": "loss", "mode": "min", "epochs": 1}


def test_other_fields_keep_the_parents_defaults():
    fields = ConfigFields(Nested.Config)
    values = {"optimizer.lambda": 2, "optimizer.schedule.steps": 500, "network.heads": 4, "decay.steps": 30}
    config = fields.build_config(values | {"booster.eta": 1, "weights.cat": 2, "loader.batch_size": "4"})

    assert config.optimizer == Optimizer(name="sgd", lr=0.5, lambda_=2.0, schedule=Schedule(500, warmup=50))
    assert (config.network.width, config.network.heads) == (8, 4)
    assert repr(config.booster) == repr({"eta": 1.0, "tree": {"depth": 3}, "layers": [1]})
    assert repr((config.weights, config.loader)) == repr(({"cat": 2.0}, {"batch_size": 4}))
    assert config.decay == Schedule(30)
    config.booster["layers"].clear()
    assert fields.build_config({"booster.tree.depth": 5}).booster == {"eta": 0.5, "tree": {"depth": 5}, "layers": [1]}


def test_parent_without_a_default_requires_only_its_required_fields():
    inner = make_dataclass("Inner", [("size", int), ("optimizer", Optimizer)])
    fields = ConfigFields(make_dataclass("Config", [("inner", inner)]))
    assert fields.required_names == ["inner.size"]
    assert fields.build_config({"inner.size": 3}).inner == inner(3, Optimizer())


def test_dotted_names_work_in_params_when_start_constraints_and_overrides():
    space = SPACE | {
        "sampler": "grid",
        "params": {
            "optimizer.name": {"choices": ["adam", "sgd"]},
            "optimizer.momentum": {"choices": [0, 0.9], "when": {"optimizer.name": "adam"}},
            "optimizer.lr": {"low": 0.25, "high": 0.5, "step": 0.25},
        },
        "start": [{"optimizer.lr": 0.75, "network.width": 2}],
        "constraints": ["optimizer.lr * network.width <= 4 and optimizer.lambda == booster.tree.depth - 2"],
    }
    overrides = {
        "params.optimizer.lr.high": 1,
        "params.optimizer.step": 2,
        "params.optimizer.momentum.when.optimizer.name": "sgd",
    }
    sweep = run_inline(space, overrides=overrides)

    defaults = {"optimizer.name": "sgd", "optimizer.momentum": 0.0, "optimizer.lr": 0.5, "optimizer.step": 2}
    assert sweep.trials[0].params == defaults
    assert [trial.value for trial in sweep.trials[:2]] == [4, 1.5]
    assert len(sweep.trials) == 1 + 2 * 3
    assert all(trial.params["optimizer.lr"] <= 0.5 for trial in sweep.trials[2:])
    assert all(("optimizer.momentum" in trial.params) == ("sgd" in trial.params.values()) for trial in sweep.trials)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"params": {"optimizer.momentun": 0}}, "optimizer has no field 'momentun'. Did you mean 'momentum'"),
        ({"params": {"optimiser.lr": 0}}, "Did you mean 'optimizer.lr'"),
        ({"params": {"lr": 0}}, "Did you mean 'optimizer.lr'"),
        ({"params": {"booster.etta": 0}}, r"Did you mean 'eta'\? To use a new key, add it"),
        ({"params": {"optimizer.lr.x": 0}}, "optimizer.lr is not a dataclass"),
        ({"params": {"optimizer": {"lr": {"low": 0, "high": 1}}}}, "write `optimizer.lr:` directly under"),
        ({"params": {"network.width": 0}}, "params.network.width: 0 is invalid: input should be greater than 0"),
        ({"params": {"network.heads": 9}}, "params.network.heads: 9 is invalid: .*heads exceeds width"),
        ({"params": {"optimizer.lr": 1}, "start": [{"optimizer": {"lr": 2}}]}, "optimizer.lr is part of optimizer"),
        ({"params": {"optimizer.lr": {"choices": [1], "when": {"decay.steps": 1}}}}, "decay.steps has no default"),
        ({"constraints": ["network.widht > 1"]}, "Did you mean 'network.width'"),
        ({"constraints": ["optimizer.__class__ == 1"]}, "is not a parameter"),
    ],
)
def test_invalid_nested_parameter_is_rejected(changes, expected):
    with pytest.raises(UserError, match=expected):
        check_space(SPACE | changes)


def test_dict_config_takes_any_name():
    values = {"optimizer.lr": 0.5, "batch-size": 8}
    config = ConfigFields(dict).build_config(values)
    assert config == values
    assert Constraint("optimizer.lr * batch_size == 4 and inactive == null").is_satisfied(config)


def test_function_parameters_with_nested_defaults():
    params = {"optimizer.momentum": 1, "booster.eta": {"choices": [0.5, 2]}}
    sweep = run_inline(SPACE | {"trainable": f"{nested_configs.__file__}:train", "params": params})
    assert [trial.value for trial in sweep.trials] == [3, 7.5]
