"""infra/sweep.sbatch, under a real Slurm with the two hosts as its nodes."""

import shutil

import pytest
from cluster.assertions import assert_complete
from cluster.hosts import require_programs
from cluster.services import INFRA
from running import wait_until

from searchlab import open_sweep

pytestmark = pytest.mark.cluster

CONFIGURATION = """
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
ReturnToService=2
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
StateSaveLocation={home}/slurm-state
SlurmdSpoolDir={home}/slurm-spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
NodeName=head,worker CPUs=1
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def test_a_job_near_its_time_limit_saves_requeues_and_resumes(cluster, tmp_path):
    require_programs("sbatch", "slurmctld", "slurmd")
    (tmp_path / "slurm.conf").write_text(CONFIGURATION.format(home=cluster.head.mount_point / "home"))
    shutil.copytree(cluster.head.directory / "project", tmp_path / "project")
    settings = {"SLURM_CONF": str(tmp_path / "slurm.conf"), "SEARCHLAB_HOME": str(tmp_path / "workspace")}
    settings["MLFLOW_TRACKING_URI"] = cluster.services["head"]["environment"]["MLFLOW_TRACKING_URI"]

    def run_slurm(*command):
        return cluster.head.run_process(*command, env=settings, cwd=tmp_path).stdout.strip()

    cluster.head.start_process("slurmctld", "-D", env=settings).wait_for_message("Running as primary")
    for host in (cluster.head, cluster.worker):
        host.start_process("slurmd", "-D", env=settings)
    cluster.block_trials()
    sweep_options = ["project/walk.yaml", "--set", "params.sleep=0.1", "--set", "params.saves_often=true"]
    job = run_slurm("sbatch", "--parsable", "--cpus-per-task=1", INFRA / "sweep.sbatch", *sweep_options)
    output = tmp_path / f"slurm-{job}.out"

    def is_job_showing(text):
        description = run_slurm("scontrol", "show", "job", job)
        assert "JobState=FAILED" not in description, output.read_text()
        return text in description

    wait_until(
        lambda: sum(epoch == 4 for _, _, epoch, _ in cluster.read_events()) == 2 or "error" in read_output(output), 300
    )
    run_slurm("scancel", "--batch", "--signal=USR1", job)  # Slurm sends this two minutes before the limit
    wait_until(lambda: "To resume" in read_output(output))
    assert open_sweep(tmp_path / "workspace/sweeps/walk").state == "interrupted"
    cluster.unblock_trials()
    wait_until(lambda: read_output(output).count("The head is up") == 2, 300)
    wait_until(lambda: "Sweep walk: finished" in read_output(output), 300)
    wait_until(lambda: is_job_showing("JobState=COMPLETED"))
    assert is_job_showing("Restarts=1")

    sweep = open_sweep(tmp_path / "workspace/sweeps/walk")
    assert_complete(sweep, 4)
    assert {trial.history[0].metrics["on_worker"] for trial in sweep.trials} == {0, 1}
    assert sum(kind == "load" for kind, *_ in cluster.read_events()) == 2
    wait_until(lambda: len(cluster.worker.list_processes()) == 1)
    assert [process.name() for process in cluster.worker.list_processes()] == ["slurmd"]


def read_output(file):
    return file.read_text() if file.exists() else ""
