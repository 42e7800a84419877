"""Two test hosts, each with its own network, PID and mount namespaces, and a route only to the other."""

import contextlib
import ctypes
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from running import wait_until

from searchlab.workspace import get_cache_directory

HEAD_IP = "10.77.0.1"
WORKER_IP = "10.77.0.2"
HOSTS_FILE = f"127.0.0.1 localhost\n{HEAD_IP} head mlflow postgres s3 searchlab-head-svc\n{WORKER_IP} worker\n"
PATH = os.pathsep.join(
    map(
        str,
        [
            Path(sys.executable).parent,
            get_cache_directory() / "test-tools" / "bin",
            *sorted(Path("/usr/lib/postgresql").glob("*/bin"))[-1:],
            "/usr/sbin:/usr/bin:/sbin:/bin",
        ],
    )
)
CLONE_NEWNET = 0x40000000


def require_programs(*programs, root=False):
    end_test = pytest.fail if os.environ.get("CI") else pytest.skip
    missing = [program for program in programs if not shutil.which(program, path=PATH)]
    if missing:
        end_test(f"needs {', '.join(missing)}: run tests/cluster/install.sh")
    if root and os.geteuid():
        end_test("needs root")


class HostProcess:
    """A command on a host, with stdout and stderr in files."""

    def __init__(self, command, environment, log_path):
        self._stderr_path = log_path
        self._stdout_path = log_path.with_suffix(".out")
        with log_path.open("w") as stderr, self._stdout_path.open("w") as stdout:
            self._nsenter = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
            )

    @property
    def returncode(self):
        return self._nsenter.poll()

    @property
    def stdout(self):
        return self._stdout_path.read_text()

    @property
    def stderr(self):
        return self._stderr_path.read_text()

    def parse_json(self):
        return json.loads(self.stdout)

    def list_processes(self):
        """Return the command's own process, followed by its descendants."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.returncode is None:
                return psutil.Process(self._nsenter.pid).children(recursive=True)
        return []

    def send_signal(self, number):
        wait_until(self.list_processes)[0].send_signal(number)

    def kill_all(self):
        """Kill every process of the command at once, as a power failure does."""
        wait_until(lambda: self.list_processes() or self.returncode is not None)
        kill_processes(self.list_processes())
        self._nsenter.send_signal(signal.SIGCONT)  # nsenter stops when its command is stopped
        self._nsenter.wait()

    def wait(self, code=0, timeout_seconds=400):
        assert self._nsenter.wait(timeout_seconds) == code, self.stdout + self.stderr
        return self

    def wait_until(self, condition, timeout_seconds=200):
        def check_condition():
            assert self.returncode is None, self.stdout + self.stderr
            return condition()

        return wait_until(check_condition, timeout_seconds)

    def wait_for_message(self, *messages):
        self.wait_until(lambda: any(message in self.stderr for message in messages))
        return self


class Host:
    """`mount_point` is the same path on every host, and each host has its own `directory` mounted there."""

    def __init__(self, name, root, mount_point):
        self.name = name
        self.directory = root / name
        self.mount_point = mount_point
        self._log_numbers = itertools.count()
        self._started_processes = []
        for part in ("home", "t", "logs", "etc"):
            (self.directory / part).mkdir(parents=True)
        (self.directory / "t").chmod(0o1777)
        (self.directory / "etc/hosts").write_text(HOSTS_FILE)
        (self.directory / "etc/resolv.conf").write_text("nameserver 127.0.0.1\n")
        namespace_options = ["--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--mount-proc", "--kill-child"]
        setup_script = (
            f"ip link set lo up && hostname {name} && mount --bind {self.directory} {mount_point} && cd {mount_point}"
            " && mount --bind etc/hosts /etc/hosts && mount --bind etc/resolv.conf /etc/resolv.conf"
            f' && mount -t tmpfs none /dev/shm && mount -t tmpfs none {root} && exec "$@"'
        )
        init_command = [sys.executable, Path(__file__).with_name("init.py")]
        self._unshare = subprocess.Popen(
            ["unshare", *namespace_options, "sh", "-c", setup_script, "sh", *init_command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": PATH},
        )
        assert self._unshare.stdout.readline() == b"up\n"
        self.pid = psutil.Process(self._unshare.pid).children()[0].pid
        # No CI or pytest variables: with them, MLflow would disable its telemetry by itself.
        self.environment = {
            "PATH": PATH,
            "HOME": f"{mount_point}/home",
            "TMPDIR": f"{mount_point}/t",
            "LANG": "C.UTF-8",
        }
        self.environment |= {name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")}

    def start_process(self, *command, env=None, cwd=None):
        nsenter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts", "--ipc", "--pid"]
        environment = {name: value for name, value in (self.environment | (env or {})).items() if value is not None}
        log_path = self.directory / "logs" / f"{next(self._log_numbers)}-{Path(command[0]).name}.log"
        process = HostProcess(
            [*nsenter, "env", f"--chdir={cwd or self.mount_point}", *map(str, command)], environment, log_path
        )
        self._started_processes.append(process)
        return process

    def run_process(self, *command, code=0, **options):
        return self.start_process(*command, **options).wait(code)

    def list_processes(self):
        """Return the host's live processes, except for its init process."""
        namespace = Path(f"/proc/{self.pid}/ns/pid").readlink()
        processes = set()
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if (
                    Path(f"/proc/{process.pid}/ns/pid").readlink() == namespace
                    and process.status() != psutil.STATUS_ZOMBIE
                ):
                    processes.add(process)
        return {process for process in processes if process.pid != self.pid}

    @contextlib.contextmanager
    def enter_network(self):
        """Sockets that this thread opens inside the block belong to the host's network namespace."""
        libc = ctypes.CDLL(None)
        with Path("/proc/thread-self/ns/net").open() as original, Path(f"/proc/{self.pid}/ns/net").open() as target:
            assert libc.setns(target.fileno(), CLONE_NEWNET) == 0
            try:
                yield
            finally:
                assert libc.setns(original.fileno(), CLONE_NEWNET) == 0

    def get_external_requests(self):
        """Return the number of packets that had no route, and the unknown host names that were queried."""
        names, counts = (line.split() for line in Path(f"/proc/{self.pid}/net/snmp").read_text().splitlines()[:2])
        queries = (self.directory / "lookups").read_text().split()
        return int(counts[names.index("OutNoRoutes")]), [name for name in queries if name not in HOSTS_FILE.split()]

    def close(self):
        self._unshare.communicate()  # the kernel kills the namespace's processes when its init process exits
        for process in self._started_processes:
            wait_until(lambda process=process: process.returncode is not None)


@contextlib.contextmanager
def create_hosts():
    # Short paths, for Ray's sockets; and accessible to the postgres user.
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as root,
        tempfile.TemporaryDirectory(dir="/tmp", prefix="") as mount_point,
    ):
        head, worker = (Host(name, Path(root), Path(mount_point)) for name in ("head", "worker"))
        with contextlib.closing(head), contextlib.closing(worker):
            veth = f"ip link add eth0 netns {head.pid} type veth peer name eth0 netns {worker.pid}"
            subprocess.run(veth.split(), check=True, env={"PATH": PATH})
            for host, ip in [(head, HEAD_IP), (worker, WORKER_IP)]:
                host.run_process("sh", "-c", f"ip address add {ip}/30 dev eth0 && ip link set eth0 up")
            yield head, worker


def kill_processes(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
