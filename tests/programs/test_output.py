"""From a command's output to numbered epochs."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from searchlab.execution.programs.history import EpochHistory
from searchlab.execution.programs.output import LineBuffer, LineParser

BAR = "\r 50%|█████     | 1/2 [00:01<00:01,  1.00it/s, val/loss=9]"


def read_losses(*chunks, patterns=None):
    history = EpochHistory(["val/loss"], [], None, lambda: 0)
    parser = LineParser(["val/loss"], patterns or {})
    buffer = LineBuffer()
    lines = [line for chunk in chunks for line in buffer.add_output(chunk)] + buffer.add_output(b"", is_final=True)
    for report in filter(None, map(parser.parse_line, lines)):
        history.add_report(report)
    return [epoch.get("val/loss") for epoch in history.epochs]


OUTPUTS = {
    "assignments": ("val/loss=0.5, acc=1\nval/loss = 1e-3\r\nval/loss=-.5", [0.5, 1e-3, -0.5]),
    "not finite": ("val/loss=inf\n", [math.inf]),
    "tensor": ("val/loss=tensor(0.5, device='cuda:0')\n", [0.5]),
    "JSON": ('{"val/loss": 0.5, "name": "a"}\nINFO {"val": {"loss": 0.25}}\n', [0.5, 0.25]),
    "dict": ("{'val/loss': np.float64(0.5)}\n{'val/loss': '0.25'}\n", [0.5, 0.25]),
    "other names": ("best_val/loss=1 val/loss2=2 val/loss=3s val/loss=1.2.3\n", []),
    "colour": ("\x1b[1;32mval/loss\x1b[0m=\x1b[36m0.5\x1b[0m\n", [0.5]),
    "progress bar": (f"{BAR}{BAR}\n{BAR}val/loss=0.5\nval/loss=7\rval/loss=0.25\n", [0.5, 0.25]),
    "plateau": ("val/loss=0.5\nval/loss=0.5\n", [0.5, 0.5]),
    "summary": ("val/loss=0.512\nnew best val/loss=0.51\nval/loss=0.7\nfinal val/loss=0.512\n", [0.512, 0.7]),
    "two formats": ('val/loss=0.51\n{"val/loss": 0.5123}\nval/loss=0.25\n{"val/loss": 0.25}\n', [0.51, 0.25]),
    "two ranks": ("epoch=1 val/loss=3\nepoch=1 val/loss=3\nepoch=2 val/loss=3\nepoch=2 val/loss=3\n", [3, 3]),
    "epochs from 0": ("epoch=0 val/loss=3\nepoch=2 val/loss=2\n", [3, None, 2]),
    "fractional epochs": ("epoch=0.5 val/loss=3\nepoch=1.0 val/loss=2\nepoch=1.5 val/loss=1\n", [3, 2, 1]),
    "epoch as a setting": ("Namespace(epoch=200)\nval/loss=3\n", [3]),
}


@pytest.mark.parametrize(("output", "expected"), OUTPUTS.values(), ids=OUTPUTS)
def test_scores_in_output(output, expected):
    assert read_losses(output.encode()) == expected


def test_pattern_replaces_the_other_formats_for_its_metric():
    output = b"| valid loss  5.25 | ppl 9\nval/loss=1\n| valid loss 4.5, done\n"
    assert read_losses(output, patterns={"val/loss": r"valid loss\s+(\S+)"}) == [5.25, 4.5]


@given(st.sampled_from(list(OUTPUTS.values())), st.lists(st.integers(0, 200), max_size=6))
def test_scores_do_not_depend_on_how_the_output_is_split(example, offsets):
    output = example[0].encode()
    bounds = [0, *sorted(offsets), None]
    assert read_losses(*map(output.__getitem__, map(slice, bounds, bounds[1:]))) == example[1]


@given(st.binary() | st.text("{}[]'\":,=\\ \r\n\x1bval/loss0.9e-").map(str.encode))
def test_any_output_gives_numbers_or_nothing(output):
    assert all(isinstance(loss, float) for loss in read_losses(output))
