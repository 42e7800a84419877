"""Find and install CmdStan, and compile Stan programs. Both are cached per machine, not per workspace."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from searchlab.cpus import count_cpus
from searchlab.errors import UserError
from searchlab.workspace import get_cache_directory

if TYPE_CHECKING:
    from cmdstanpy import CmdStanModel

MIN_VERSION = "2.37"
# conda-forge's build links only with its own compiler and flags, which these scripts select.
_ACTIVATE_CONDA = 'PATH="$CONDA_PREFIX/bin:$PATH"; for f in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$f"; done'


@dataclass(frozen=True)
class CmdStan:
    path: Path
    version: str


def find_cmdstan() -> CmdStan:
    """Return a working CmdStan of a supported version, or raise a UserError that says how to install one."""
    configured_path = os.environ.get("CMDSTAN")
    if configured_path:
        cmdstan = _probe_installation(Path(configured_path).expanduser().absolute())
        message = (
            f"CMDSTAN is {configured_path}, which contains no built CmdStan {MIN_VERSION} or newer. "
            "Set it to such a directory, or unset it and run `searchlab install-cmdstan`."
        )
    else:
        cmdstan = _find_default_installation()
        message = f"CmdStan {MIN_VERSION} or newer is not installed. Run `searchlab install-cmdstan`."
    if cmdstan is None:
        raise UserError(message)
    return cmdstan


def install_cmdstan() -> CmdStan:
    """Install CmdStan unless it is already present. The installer's output goes to stderr."""
    if os.environ.get("CMDSTAN"):
        return find_cmdstan()
    cache_directory = get_cache_directory()
    cache_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(cache_directory / "cmdstan.lock"):
        cmdstan = _find_default_installation()
        if cmdstan:
            return cmdstan
        prefix = cache_directory / "cmdstan"
        shutil.rmtree(prefix, ignore_errors=True)
        command = _build_install_command(prefix)
        # The downloads are needed only once, so they are kept out of the user's conda package cache.
        download_directory = cache_directory / "downloads"
        environment = os.environ | {"CONDA_PKGS_DIRS": str(download_directory)}
        result = subprocess.run(command, cwd=cache_directory, env=environment, stdin=subprocess.DEVNULL, stdout=2)
        shutil.rmtree(download_directory, ignore_errors=True)
        if result.returncode == 0:
            (prefix / "complete").touch()
        cmdstan = _find_default_installation()
    if cmdstan is None:
        raise UserError(
            f"`{' '.join(command)}` did not install CmdStan; its output is above. "
            "Fix the error and try again, or install CmdStan yourself and set CMDSTAN to its directory."
        )
    return cmdstan


def build_executable(stan_file: Path) -> Path:
    """Return the cached executable of `stan_file`, compiling it if needed. Concurrent callers wait for the first."""
    cmdstan = find_cmdstan()
    toolchain = f"{cmdstan.path} {cmdstan.version} {platform.machine()}"
    digest = hashlib.sha256(toolchain.encode() + stan_file.read_bytes()).hexdigest()[:16]
    executable = get_cache_directory() / "programs" / f"{stan_file.stem}-{digest}"
    executable.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{executable}.lock"):
        if not executable.exists():
            _compile_program(cmdstan, stan_file, executable)
    return executable


def load_stan_model(stan_file: Path) -> "CmdStanModel":
    import cmdstanpy

    cmdstanpy.set_cmdstan_path(str(find_cmdstan().path))
    return cmdstanpy.CmdStanModel(exe_file=build_executable(stan_file))


def _find_default_installation() -> CmdStan | None:
    prefix = get_cache_directory() / "cmdstan"
    candidates = []
    if (prefix / "complete").exists():
        candidates += [prefix / "bin" / "cmdstan", *prefix.glob("cmdstan-*")]
    candidates += sorted(Path.home().glob(".cmdstan/cmdstan-*"), reverse=True)  # cmdstanpy's default location
    return next(filter(None, map(_probe_installation, candidates)), None)


def _probe_installation(path: Path) -> CmdStan | None:
    """Return None unless `path` has a `stanc` that runs and reports a supported version."""
    try:
        output = subprocess.run([path / "bin" / "stanc", "--version"], capture_output=True, text=True).stdout
    except OSError:
        return None
    version = re.search(r"(\d+)\.(\d+)\.\d+", output)
    if version and list(map(int, version.groups())) >= list(map(int, MIN_VERSION.split("."))):
        return CmdStan(path, version[0])
    return None


def _build_install_command(prefix: Path) -> list[str]:
    for manager in ("micromamba", "mamba", "conda"):
        if shutil.which(manager):
            channel = ["--override-channels", "--channel", "conda-forge"]
            return [manager, "create", "--yes", "--quiet", "--prefix", str(prefix), *channel, f"cmdstan>={MIN_VERSION}"]
    core_count = min(count_cpus(), 4)  # each compiler process uses over 1 GB of memory
    return [sys.executable, "-m", "cmdstanpy.install_cmdstan", "--dir", str(prefix), "--cores", str(core_count)]


def _compile_program(cmdstan: CmdStan, stan_file: Path, executable: Path) -> None:
    environment = dict(os.environ)
    environment.pop("MAKEFLAGS", None)  # a parent make's options and variables must not reach CmdStan's make
    script = '"$@"'
    conda_prefix = cmdstan.path.parent.parent
    if (conda_prefix / "conda-meta").is_dir():
        environment["CONDA_PREFIX"] = str(conda_prefix)
        script = f"{_ACTIVATE_CONDA}; {script}"
    with tempfile.TemporaryDirectory(dir=executable.parent) as temp_directory:
        temp_path = Path(temp_directory) / stan_file.stem
        shutil.copyfile(stan_file, f"{temp_path}.stan")
        command = ["bash", "-c", script, "bash", "make", str(temp_path)]
        result = subprocess.run(command, cwd=cmdstan.path, env=environment, capture_output=True, text=True)
        if result.returncode:
            raise UserError(f"CmdStan in {cmdstan.path} could not compile {stan_file}:\n{result.stderr[-3000:]}")
        temp_path.rename(executable)
