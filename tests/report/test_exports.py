import csv
import io
import shutil
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from report.fake_trainables import SPECIAL_NAMES

from searchlab.formatting import strip_control_characters
from searchlab.report.blocks import Table
from searchlab.report.cells import Interval, MeanStd, ParamValue
from searchlab.report.exports import export_csv, export_latex, export_markdown

SWEEP = SimpleNamespace(name="s_1", data=None, labels=["synthetic data", "offline"], finished=True)
SPECIAL_TABLE = Table(
    "t",
    " ".join(SPECIAL_NAMES),
    SPECIAL_NAMES,
    [SPECIAL_NAMES[index:] + SPECIAL_NAMES[:index] for index in range(5)] + [["[1]", "*", "--", "", "±"]] * 2,
)
TEXTS = st.text(st.sampled_from(list("ab1 _*`|\\<>[]()&;#$~=+-@!\"',\n\t")), min_size=1).filter(
    lambda text: strip_control_characters(text).strip()
)


@given(TEXTS)
@example("&amp; <b> a_b_ __c__ ~~d~~ \\|")
def test_markdown_renders_any_text_literally(text):
    markdown = export_markdown(Table("t", "c", ["h", "i"], [[text, 1]]), SWEEP)
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for child in cells[2]} == {"text"}
    assert "".join(child.content for child in cells[2]) == strip_control_characters(text).strip()
    assert cells[3][0].content == "1"


@given(TEXTS)
def test_csv_escapes_formulas(text):
    table = Table("t", "", [text, "s", "n"], [[text, ParamValue(text), -1.5]])
    (name, *_), (value, param_value, number, _) = csv.reader(io.StringIO(export_csv(table, SWEEP)))
    assert name == value == param_value and value.endswith(strip_control_characters(text))
    assert not value.lstrip().startswith(tuple("=+-@"))
    assert number == "-1.5"


def test_csv_keeps_full_precision():
    rows = [[MeanStd(1 / 3, 0.1), Interval(1.0, 0.5, 1.5), ParamValue([8, 4])], [None, Interval(2.0), ParamValue(True)]]
    assert list(csv.reader(io.StringIO(export_csv(Table("t", "", ["a", "b", "c"], rows), SWEEP)))) == [
        ["a mean", "a sd", "b mean", "b low", "b high", "c", "caution"],
        [repr(1 / 3), "0.1", "1.0", "0.5", "1.5", "[8, 4]", "synthetic data, offline"],
        ["", "", "2.0", "", "", "true", "synthetic data, offline"],
    ]


@pytest.mark.parametrize("export_table", [export_csv, export_markdown, export_latex])
def test_export_includes_sweep_labels(export_table):
    assert "synthetic data, offline" in export_table(SPECIAL_TABLE, SWEEP)


def test_latex_escapes_commands():
    assert r"\$\textbackslash{}frac\{a\$ \textbackslash{}input\{x\} 100\% \#1" in export_latex(SPECIAL_TABLE, SWEEP)


def test_latex_writes_greek_as_math():
    table = Table("t", "c", ["λ", "Ω"], [["β ≤ 1", "café"]])
    assert "$\\lambda$ & $\\Omega$ \\\\\n\\midrule\n$\\beta$ $\\leq$ 1 & café \\\\" in export_latex(table, SWEEP)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(tmp_path):
    code_points = [*range(0xA0, 0x460), *range(0x2000, 0x2070), ord("漢"), ord("🙂")]
    unicode_table = Table("t", "β 漢 ą", ["character"], [[chr(code_point)] for code_point in code_points])
    long_table = replace(SPECIAL_TABLE, rows=SPECIAL_TABLE.rows * 20)
    tables = "".join(export_latex(table, SWEEP) for table in (SPECIAL_TABLE, long_table, unicode_table))
    preamble = r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{tables}\\end{{document}}\n")
    process = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "paper.tex"], cwd=tmp_path, capture_output=True, errors="replace"
    )
    assert process.returncode == 0, process.stdout
