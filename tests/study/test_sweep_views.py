from inline import run_inline

from searchlab.formatting import format_param

TRAINABLE = """
from dataclasses import dataclass

class Echo:
    @dataclass(frozen=True)
    class Config:
        value: int | float = 1

    def __init__(self, config, context):
        pass

    def step(self):
        return {"loss": 0.0}
"""


def test_study_and_dataframe_keep_the_types_of_choices(tmp_path):
    (tmp_path / "echo.py").write_text(TRAINABLE)
    space = {"trainable": f"{tmp_path}/echo.py:Echo", "metric": "loss", "mode": "min", "epochs": 1, "sampler": "grid"}
    sweep = run_inline(space | {"params": {"value": {"choices": [1, 1.0]}}})
    assert list(map(type, sweep.dataframe()["params.value"])) == [int, float]
    assert [type(trial.params["value"]) for trial in sweep.study().trials] == [int, float]


def test_text_that_looks_like_another_type_is_quoted():
    assert list(map(format_param, [1, "1", True, "true", "adam"])) == ["1", '"1"', "true", '"true"', "adam"]
