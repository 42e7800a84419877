import pytest
import toy

from searchlab import UserError, check_space

REQUIRED_KEYS = f"trainable: {toy.__file__}:Toy\nmetric: loss\nmode: min\nepochs: 9\n"
ALIAS_EXPANSION = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
DEEP_ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 100))


def get_validation_error(tmp_path, text):
    path = tmp_path / "space.yaml"
    path.write_text(text)
    with pytest.raises(UserError) as error_info:
        check_space(path)
    return str(error_info.value).removeprefix(f"{tmp_path}/")


@pytest.mark.parametrize(
    ("text", "location", "hint"),
    [
        ("trails: 3", ":5: trails", "Did you mean 'trials'"),
        ("trials: 0", ":5: trials", "greater than or equal to 1"),
        ("trials: true", ":5: trials", "expected a number"),
        ("trials: 2.5", ":5: trials", "integer"),
        ("time: soon", ":5: time", "30m"),
        ("sampler: bayes", ":5: sampler", "'tpe'"),
        ("asha: {grase: 2}", ":5: asha.grase", "Did you mean 'grace'"),
        ("asha: {reduction: 1}", ":5: asha.reduction", "greater than or equal to 2"),
        ("asha: 3", ":5: asha", "key: value"),
        ("resources: {cpu: 9999}", ":5: resources.cpu", "Ask for fewer"),
        ("resources: {gpu: 99}", ":5: resources.gpu", "gpu: auto"),
        ("resources: {gpu: 1.5}", ":5: resources.gpu", "whole number"),
        ("data: nothing", ":5: data", "searchlab ingest"),
        ("assess: {a: 1}", ":5: assess", "Remove this key"),
        ("params:\n  kinds: a", ":6: params.kinds", "Did you mean 'kind'"),
        ("params:\n  x: {low: 1, hihg: 2}", ":6: params.x.hihg", "Did you mean 'high'"),
        ("params:\n  x: {low: 1}", ":6: params.x", "both `low` and `high`"),
        ("params:\n  x: {low: 2, high: 1}", ":6: params.x", "Swap"),
        ("params:\n  x: {low: 1, high: 1}", ":6: params.x", "empty"),
        ("params:\n  x: {low: a, high: 1}", ":6: params.x.low", "not 'a'"),
        ("params:\n  x: {choices: []}", ":6: params.x", "at least one"),
        ("params:\n  x: {choices: [1, 1.0]}", ":6: params.x", "twice"),
        ("params:\n  x: {low: 0, high: 1, log: true}", ":6: params.x", "above zero"),
        ("params:\n  x: {low: 0, high: .inf}", ":6", "finite"),
        ("params:\n  x: [1, 2]", ":6: params.x", "{choices: [1, 2]}"),
        ("params:\n  x: 1\n  n: {low: 0, high: 3}", ":7: params.n", "n must be at least 1"),
        ("params:\n  x: {low: 0, high: 3}\n  n: 0", ":7: params.n", "n must be at least 1"),
        ("params:\n  x: 2\n  n: 0", ":7: params.n", "n must be at least 1"),
        ("params:\n  n: {low: 1.5, high: 3}", ":6: params.n", "integer"),
        ("params:\n  n: true", ":6: params.n", "expected a number"),
        ("params:\n  kind: {choices: [a, z]}", ":6: params.kind", "'a', 'b' or 'c'"),
        ("params:\n  deep: {low: 0, high: 1}", ":6: params.deep", "List its `choices`"),
        ("params:\n  n: {choices: [1], when: {deap: true}}", ":6: params.n", "Did you mean 'deep'"),
        ("params:\n  n: {choices: [1], when: {x: 7}}\n  x: {choices: [1]}", ":6: params.n.when", "never 7"),
        (
            "params:\n  n: {choices: [1], when: {x: 1}}\n  x: {choices: [1], when: {n: 1}}",
            ":6: params.n.when",
            "n -> x -> n",
        ),
        ("params:\n  x: {low: 0, high: 1}\nconstraints: [x > 2]", ":7: constraints", "it violates `x > 2`"),
        ("constraints:\n  - x > 0\n  - y > 0", ":7: constraints.1", "'y' is not a parameter"),
        ("constraints: [\"__import__('os').getpid()\"]", ":5: constraints.0", "use only"),
        ("constraints: [x.real > 0]", ":5: constraints.0", "'x.real' is not a parameter"),
        ("constraints: [(x + 1).real > 0]", ":5: constraints.0", "use only"),
        ("params:\n  x: {low: 0, high: 1}\nstart: [{x: 4}]", ":7: start.0.x", "Widen params.x"),
        ("params:\n  x: {low: 0, high: 1}\nsampler: grid", ":7: sampler", "`step`"),
        ("epochs: 3", ":5:", "duplicate key"),
        ("Epochs: 3", ":5: epochs", "twice"),
        ("params:\n\tx: 1", ":6:", "spaces, not tabs"),
        ("seed: !!python/object/apply:os.getpid []", ":5:", "not valid YAML"),
        pytest.param(ALIAS_EXPANSION, ":9:", "20,000 values", id="alias expansion"),
        pytest.param(DEEP_ALIASES, ":23:", "20 deep", id="deep aliases"),
        ("a: &a [*a]", ":5:", "20,000 values"),
        pytest.param("a: " + "[" * 5000, ":5:", "20 deep", id="deep lists"),
        pytest.param("#" * 300_000, " is larger", "200,000 bytes", id="huge"),
    ],
)
def test_error_gives_location_and_hint(tmp_path, text, location, hint):
    message = get_validation_error(tmp_path, REQUIRED_KEYS + text)
    assert message.startswith(f"space.yaml{location}")
    assert hint in message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            REQUIRED_KEYS.replace("loss", "[a, b]").replace("min", "[min, min]") + "sampler: cmaes",
            "takes one objective",
        ),
        ("", "key: value"),
        ("- a", "key: value"),
        (REQUIRED_KEYS.replace("mode: min\n", ""), "mode: this key is missing"),
    ],
)
def test_invalid_top_level_structure_is_rejected(tmp_path, text, expected):
    assert expected in get_validation_error(tmp_path, text)


@pytest.mark.parametrize(
    ("code", "reference", "expected"),
    [
        ("", "sach", "Did you mean 'sahc'"),
        ("", "missing.py:A", "missing.py does not exist"),
        ("", "no_such_package.models:A", "No module named 'no_such_package'"),
        ("main = 1", "user_net.py:main", "`searchlab init` writes one"),
        ("class Net:\n  def step(self): ...", "user_net.py:Nett", "Did you mean 'Net'"),
        ("class Net: ...", "user_net.py:Net", "no `step` method"),
        ("class Net:\n  def step(self): ...", "user_net.py:Net", "no `Config` dataclass"),
        (
            "\nimport absent",
            "user_net.py:Net",
            'user_net.py", line 2, in <module>\n    import absent\nModuleNotFoundError',
        ),
        ("def (", "user_net.py:Net", "SyntaxError"),
        ("raise SystemExit(2)", "user_net.py:Net", "SystemExit"),
    ],
)
def test_invalid_trainable_is_rejected(tmp_path, code, reference, expected):
    (tmp_path / "user_net.py").write_text(code)
    message = get_validation_error(tmp_path, REQUIRED_KEYS.replace(f"{toy.__file__}:Toy", reference))
    assert message.startswith("space.yaml:1: trainable:")
    assert expected in message


def test_cli_rejects_invalid_space_before_creating_sweep(cli, tmp_path, home):
    result = cli("sweep", toy.write_space(tmp_path), "--set", "params.n=0", code=2)
    assert "toy.yaml, as overridden: params.n: 0 is invalid" in result.stderr
    assert "Traceback" not in result.stderr
    assert not (home / "sweeps").exists()
