"""These run in a loopback-only network namespace, so that no packet leaves even when a test fails."""

import ipaddress
import os
import re
import shutil
import subprocess
import sys

import pytest
import toy
from running import BackgroundCommand

ISOLATED = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
SOCKET_CALL = re.compile(r'\b(bind|connect|sendto|sendm?msg)\(.*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"')


@pytest.fixture
def strace_prefix(tmp_path):
    if not (shutil.which("strace") and shutil.which("unshare")) or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs strace and permission to create a network namespace")
    calls = "trace=bind,connect,sendto,sendmsg,sendmmsg"
    return [*ISOLATED, "strace", "-f", "-qq", "--seccomp-bpf", "-e", calls, "-o", tmp_path / "trace"]


def find_external_calls(trace):
    external_calls = set()
    for line in trace.splitlines():
        if call := SOCKET_CALL.search(line):
            address = ipaddress.ip_address(call[2])
            if not (getattr(address, "ipv4_mapped", None) or address).is_loopback or "htons(53)" in line:
                external_calls.add((call[1], call[2]))
    return external_calls


def test_a_default_sweep_listens_on_loopback_and_contacts_nothing(tmp_path, strace_prefix):
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "user")}  # no CI or pytest variable
    with BackgroundCommand("sweep", toy.write_space(tmp_path), prefix=strace_prefix, env=environment) as driver:
        _, stderr = driver.communicate(timeout=600)
    assert driver.returncode == 0, stderr
    trace = (tmp_path / "trace").read_text()
    assert {"bind", "connect"} <= {call for call, _ in SOCKET_CALL.findall(trace)}
    assert find_external_calls(trace) == set()
    assert [path.name for path in (tmp_path / "user").iterdir()] == [".searchlab"]
    assert (tmp_path / "user/.searchlab/sweeps/toy/mlflow-runs.json").exists()


def test_the_check_detects_an_open_port(tmp_path, strace_prefix):
    subprocess.run([*strace_prefix, sys.executable, "-c", "import socket; socket.create_server(('', 0))"], check=True)
    assert find_external_calls((tmp_path / "trace").read_text()) == {("bind", "0.0.0.0")}
