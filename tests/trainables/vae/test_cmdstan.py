import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from searchlab import cmdstan
from searchlab.errors import UserError
from searchlab.trainables.vae.mixture import STAN_FILE
from searchlab.workspace import get_cache_directory


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def test_install_is_idempotent(cli):
    executable = cmdstan.build_executable(STAN_FILE)
    modified_time = executable.stat().st_mtime_ns
    assert cli("install-cmdstan", "--json")["version"] == cmdstan.find_cmdstan().version
    assert executable.stat().st_mtime_ns == modified_time


def test_missing_cmdstan_error_names_install_command(no_cmdstan):
    with pytest.raises(UserError, match="searchlab install-cmdstan"):
        cmdstan.find_cmdstan()


def test_cmdstan_variable_with_missing_or_old_installation_is_rejected(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CMDSTAN", str(tmp_path))
    assert f"CMDSTAN is {tmp_path}" in cli("install-cmdstan", code=2).stderr
    write_script(tmp_path / "bin/stanc", "echo stanc3 v2.9.0")
    with pytest.raises(UserError, match=r"2\.37 or newer"):
        cmdstan.find_cmdstan()


def test_partial_installation_is_not_used(no_cmdstan, tmp_path, monkeypatch):
    write_script(tmp_path / "partial/bin/cmdstan/bin/stanc", "echo stanc3 v2.39.0")
    write_script(tmp_path / "bin/conda", f"{shutil.which('cp')} -r {tmp_path}/partial cmdstan; exit 1")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(UserError, match=r"conda create .* did not install"):
        cmdstan.install_cmdstan()
    assert (get_cache_directory() / "cmdstan/bin/cmdstan/bin/stanc").exists()
    with pytest.raises(UserError, match="not installed"):
        cmdstan.find_cmdstan()


@pytest.mark.parametrize("is_relative", [False, True])
def test_concurrent_builds_compile_once_per_source_version(tmp_path, monkeypatch, is_relative):
    """The makefile only copies, since a real compile takes half a minute. The mixture's tests run a real one."""
    write_script(tmp_path / "stan/bin/stanc", "echo stanc3 v2.39.0")
    (tmp_path / "stan/makefile").write_text("%: %.stan\n\ttouch $@; sleep 0.3; cat $< > $@; echo $@ >> log\n")
    monkeypatch.setenv("CMDSTAN", str(tmp_path / "stan"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", "cache" if is_relative else str(tmp_path))
    stan_file = tmp_path / "model.stan"
    for compile_count, text in enumerate(("one", "two"), start=1):
        stan_file.write_text(text)
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(lambda _: cmdstan.build_executable(stan_file).read_text(), range(4))) == {text}
        assert len((tmp_path / "stan/log").read_text().splitlines()) == compile_count


def test_compile_error_includes_compiler_output(tmp_path, monkeypatch):
    monkeypatch.setenv("CMDSTAN", str(cmdstan.find_cmdstan().path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "broken.stan").write_text("model { x ~ normal(0, 1); }")
    with pytest.raises(UserError, match="not in scope"):
        cmdstan.build_executable(tmp_path / "broken.stan")
