"""The import rules of docs/architecture.md."""

import ast
import re
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest
import toy
from inline import run_inline

ROOT = Path(__file__).parent.parent
# Each layer may import only the layers after it.
LAYERS = """__main__ cli __init__ video table metrics doctor api report registry selection models execution tracking
    study space provenance trainable demo store tasks cmdstan cpus devices workspace filesystem formatting trial_channel
    cells errors""".split()  # noqa: SIM905
VIDEO_CODE = ("searchlab.video", "searchlab.metrics", "searchlab.trainables")
HEAVY_LIBRARIES = {"torch", "ray", "mlflow", "optuna", "pandas"}


def find_imports(code, package):
    """Yield the absolute name of everything that `code` imports: by statement, or by a module name in a string."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            match = re.fullmatch(r"(searchlab\.[\w.]+)(:\w+)?", node.value)
            if match and is_module(match[1]):
                yield match[1]


def is_module(name):
    """Distinguish a module's name from a file name such as searchlab.json."""
    return name.split(".")[1] in [*LAYERS, "trainables"]


def list_imports(directory, package):
    """Return (path relative to the repository, imported name) for the files under `directory`."""
    imports = []
    for path in (ROOT / directory).rglob("*.py"):
        file_package = ".".join([package, *path.relative_to(ROOT / directory).parent.parts])
        imports += [(path.relative_to(ROOT), name) for name in find_imports(path.read_text(), file_package)]
    return imports


def is_inside(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def get_loaded_libraries(code):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    process = subprocess.run([sys.executable, "-c", f"{report}\n{code}"], capture_output=True, text=True, check=True)
    return {name.partition(".")[0] for name in process.stderr.split()}


PLATFORM_IMPORTS = list_imports("searchlab", "searchlab")


@pytest.mark.parametrize(
    "code",
    [
        "import searchlab.video.task",
        "from searchlab import video",
        "from ..video import task",
        "if TYPE_CHECKING:\n    from searchlab.video.task import VideoTask",
        "def load():\n    return import_module('searchlab.video.task')",
        "TASK = 'searchlab.video.task:VideoTask'",
    ],
)
def test_every_form_of_import_is_found(code):
    assert any(is_inside(name, "searchlab.video") for name in find_imports(code, "searchlab.study"))


def test_imports_point_down():
    for path, name in PLATFORM_IMPORTS:
        if name.startswith("searchlab.") and not is_inside(name, "searchlab.trainables"):
            layer = path.parts[1].removesuffix(".py")
            assert LAYERS.index(name.split(".")[1]) >= LAYERS.index(layer), f"{path} imports {name}"


def test_platform_imports_no_video_code():
    """The table of built-in trainables names their modules, which are imported only when a space selects one."""
    importers = {path for path, name in PLATFORM_IMPORTS if is_inside(name, *VIDEO_CODE)}
    outside = {str(path) for path in importers if path.parts[1] not in ("video", "metrics", "cli")}
    assert outside == {"searchlab/provenance/built_ins.py"}


def test_platform_imports_no_table_code():
    """The package's `__init__` exports `ingest_table`, and imports it on first use."""
    importers = {path.parts[1] for path, name in PLATFORM_IMPORTS if is_inside(name, "searchlab.table")}
    assert importers == {"table", "cli", "__init__.py"}


def test_only_one_directory_imports_ray():
    directories = {str(path.parent) for path, name in PLATFORM_IMPORTS if is_inside(name, "ray")}
    assert directories == {"searchlab/execution/ray"}


def test_trainables_import_no_platform_code():
    allowed = [f"searchlab.{layer}" for layer in LAYERS[LAYERS.index("trainable") :]]
    for path, name in list_imports("trainables", "searchlab.trainables"):
        assert not is_inside(name, "ray", "optuna", "mlflow"), f"{path} imports {name}"
        if is_inside(name, "searchlab"):
            assert is_inside(name, *allowed, *VIDEO_CODE), f"{path} imports {name}"


def test_trainables_load_no_orchestration_library():
    loaded = get_loaded_libraries("from searchlab.trainables import backbone, future, sahc, vae")
    assert "torch" in loaded
    assert not loaded & {"ray", "optuna", "mlflow"}


@pytest.mark.parametrize("command", ["--help", "status"])
def test_quick_commands_load_no_heavy_library(command):
    run_inline(toy.make_space(trials=1))
    loaded = get_loaded_libraries(f"sys.argv[1:] = [{command!r}]; from searchlab.cli.main import main; main()")
    assert "typer" in loaded
    assert not loaded & HEAVY_LIBRARIES


def test_a_checkout_finds_its_subpackages_without_an_editable_install():
    """After `pip install .`, a checkout that is the current directory shadows the installed package."""
    code = """from importlib.util import find_spec
import searchlab
for name in "searchlab", "searchlab.spaces", "searchlab.trainables":
    print(*find_spec(name).submodule_search_locations)"""
    output = subprocess.check_output([sys.executable, "-E", "-S", "-c", code], cwd=ROOT, text=True)
    assert output.splitlines() == [str(ROOT / name) for name in ("searchlab", "spaces", "trainables")]
