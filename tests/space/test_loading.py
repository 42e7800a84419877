import json
import random
from importlib.resources import files

import jsonschema
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from searchlab import UserError, check_space
from searchlab.space.constraints import Constraint
from searchlab.space.schema import Distribution, Space
from searchlab.space.search_space import contains_value, quantize_value, sample_value

CANONICAL = f"""trainable: {toy.__file__}:Toy
metric: loss
mode: min
epochs: 9
time: 90m
asha: false
params:
  x: {{low: 1e-4, high: 1, log: true}}
  deep: {{choices: [true, false]}}
"""


def load_space(tmp_path, content):
    (tmp_path / "space.yaml").write_bytes(content)
    return check_space(tmp_path / "space.yaml").space


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL.encode("utf-8-sig"),
        CANONICAL.encode("utf-16"),
        CANONICAL.replace(": ", ":\N{NO-BREAK SPACE}").replace("  ", "\N{NO-BREAK SPACE}" * 2).encode(),
        CANONICAL.replace("\n", "\r\n").encode(),
        f"# A title\n---\n\n{CANONICAL}\n\n".encode(),
        CANONICAL.replace("mode: min", "Mode: Minimize").replace("low", "LOW").encode(),
        CANONICAL.replace("true", "yes").replace("false", "no").encode(),
        CANONICAL.replace("true", "TRUE").replace("false", "False").encode(),
        CANONICAL.replace("1e-4", '"0.0001"').replace(": 9\n", ": '9'\n").encode(),
        CANONICAL.replace("90m", "1h30m").encode(),
        CANONICAL.replace("90m", "1.5 hours").encode(),
        CANONICAL.replace("90m", "01:30:00").encode(),
        (CANONICAL + "data:\nstart:\n").encode(),
    ],
    ids=range(13),
)
def test_equivalent_spellings_give_the_same_space(tmp_path, content):
    space = load_space(tmp_path, content)
    assert space == load_space(tmp_path, CANONICAL.encode())
    assert (space.time, space.asha, space.searched["x"].low) == (5400, False, 0.0001)


def test_paused_storage_takes_decimal_and_binary_units():
    sizes = {"2GB": 2 * 10**9, "1.5 GiB": 3 * 2**29, "500m": 5 * 10**8, "100 B": 100, 0: 0}
    for text, expected in sizes.items():
        assert check_space(toy.make_space(paused_storage=text)).space.paused_storage == expected
    with pytest.raises(UserError, match="'1,5GB' is not a size"):
        check_space(toy.make_space(paused_storage="1,5GB"))


def test_annotation_selects_int_or_float_range():
    searched = check_space(
        toy.make_space(params={"x": {"low": 0, "high": 2}, "n": {"low": 1.0, "high": 3.0}})
    ).space.searched
    assert (type(searched["x"].low), type(searched["n"].low)) == (float, int)


def test_trial_0_uses_each_default_that_is_in_range():
    params = {"x": {"low": 2, "high": 3}, "n": {"low": 1, "high": 9}, "lambda": {"choices": [0.5, 1]}, "kind": "b"}
    trial_0 = check_space(toy.make_space(params=params)).search_space.initial_params[0]
    assert 2 <= trial_0.pop("x") <= 3
    assert trial_0 == {"n": 4, "lambda": 1.0, "kind": "b"}


def test_set_overrides_nested_keys(cli, tmp_path):
    overrides = ["--set", "params.x.high=-1", "--set", "params.n=2", "--set", "params.kind={choices: [a, c]}"]
    result = cli("check", toy.write_space(tmp_path), *overrides, "--json")
    assert result["searched"] == ["x", "kind"]
    assert result["trial_0"]["n"] == 2
    assert result["trial_0"]["x"] <= -1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n % 2 == 0 and 0 <= x < 1", True),
        ("lambda * n > 4", False),
        ("kind in ['a', 'b'] and deep == true", True),
        ("not deep or -n // 3 == -2", True),
        ("n / x > 1", False),
        ("9 ** 9 ** 9 ** 9 > 0", False),
        ("kind * 1000000000000 == 'a'", False),
    ],
)
def test_constraint_evaluation(text, expected):
    assert Constraint(text).is_satisfied(toy.Toy.Config()) is expected


@given(
    st.one_of(
        st.builds(lambda low, n: Distribution(low=low, high=low + n), st.integers(-9, 9), st.integers(1, 99)),
        st.builds(lambda low: Distribution(low=low, high=low * 50, log=True), st.integers(1, 9) | st.floats(1e-6, 1)),
        st.builds(lambda step: Distribution(low=0.1, high=1.0, step=step), st.sampled_from([0.1, 0.25, 0.07])),
    ),
    st.floats(-1e3, 1e3),
)
def test_sampled_and_quantized_values_are_in_range(param, value):
    for actual in (sample_value(param, random.Random(value)), quantize_value(param, value)):
        assert contains_value(param, actual)
        assert param.low <= actual <= param.high
        assert type(actual) is type(param.low)


def test_json_schema_is_current_and_accepts_shipped_spaces():
    shipped = files("searchlab.spaces")
    schema = json.loads((shipped / "schema.json").read_text())
    assert schema == Space.model_json_schema(), "run `make schema`"
    for path in shipped.rglob("*.yaml"):
        jsonschema.validate(YAML(typ="safe").load(path), schema)
    jsonschema.validate(toy.make_space(time="2h", asha=False, metric=["a", "b"], mode=["min", "max"]), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(toy.make_space(params={"x": {"low": 0, "hihg": 1}}), schema)
