from dataclasses import dataclass

import pytest

from searchlab.trainable.spec import TrainableSpec


class Minimal:
    @dataclass
    class Config:
        lr: float = 0.1

    def step(self): ...


def make_spec(*members):
    return TrainableSpec.from_class(type("Net", (Minimal,), dict.fromkeys(members, lambda: None)))


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ([], set()),
        (["check_data"], {"can_check_data"}),
        (["save", "load"], {"can_save"}),
        (["export", "Model"], {"can_export"}),
        (["export", "Model", "assess"], {"can_export", "can_assess"}),
        (["gpu_share"], {"can_measure_gpu"}),
    ],
)
def test_capabilities_are_detected(members, expected):
    assert {name for name, value in vars(make_spec(*members)).items() if value is True} == expected


@pytest.mark.parametrize(
    ("member", "expected"),
    [("save", "no `load`"), ("load", "no `save`"), ("export", "no `Model`"), ("assess", "neither `export` nor `save`")],
)
def test_incomplete_capability_is_rejected(member, expected):
    with pytest.raises(ValueError, match=expected):
        make_spec(member)
