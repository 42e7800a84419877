import pytest

from searchlab.provenance.code_digest import compute_code_digest, matches_format_1_digest

CODE = '''"""A network."""
import math

class Net:
    def step(self, scores, *, width=None):
        """One epoch."""
        return f"{scores['loss']:{width}} {math.pi!r}"
'''


def test_digest_is_stable():
    """Sweeps store digests, so this value must never change. Python 3.11 to 3.15 give it."""
    assert compute_code_digest(CODE) == "ee22730a2533e7a9"


@pytest.mark.parametrize("digest", ["2159006248ac9dbc", "991a7a32884780dc"], ids=["3.11 and 3.14", "3.12 and 3.13.0"])
def test_format_1_digest_of_any_python_version_matches(digest):
    assert matches_format_1_digest(CODE, digest)
    assert not matches_format_1_digest(CODE.replace("loss", "accuracy"), digest)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x = 1", '"""Module."""\nx = (1)  # comment\n"""Attribute."""'),
        ("def f(): pass", 'def f(): """Function."""'),
        ('class A:\n "Old."\n x = "a"', "class A:\n\n    'New.'\n    x = u'a'"),
    ],
)
def test_docstrings_comments_and_layout_are_ignored(before, after):
    assert compute_code_digest(before) == compute_code_digest(after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x = 0", "x = False"),
        ("x = 1", "x = 1.0"),
        ("x = ''", "x = None"),
        ("x = ['']", "x = []"),
        ("x = 'a'", "x = 'b'"),
        ("x = {**a}", "x = {None: a}"),
        ("def f(*, a): ...", "def f(*, a=None): ..."),
        ("f'{x}'", "f'{x!r}'"),
        ("from a import b", "from .a import b"),
        ("if a:\n f()\ng()", "if a:\n f()\n g()"),
        ("if a: f()", "if a: pass\nelse: f()"),
    ],
)
def test_code_change_is_detected(before, after):
    assert compute_code_digest(before) != compute_code_digest(after)
