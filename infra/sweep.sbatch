#!/bin/bash
# A sweep on the job's nodes. Near its time limit the job saves and requeues itself, and its next run resumes.
# The arguments are those of `searchlab sweep`, and searchlab must be on PATH:
#   sbatch --nodes=4 --gpus-per-node=2 infra/sweep.sbatch spaces/sahc.yaml --data cholec80
#SBATCH --job-name=searchlab
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
HEAD=$(hostname)
PORT=$((20000 + SLURM_JOB_ID % 10000))
export RAY_AUTH_TOKEN HEAD PORT

# shellcheck disable=SC2016  # each node expands these itself
exec 3< <(srun --cpus-per-task="$SLURM_CPUS_PER_TASK" bash -c '
    if [[ $(hostname) == "$HEAD" ]]; then role=(--head --port "$PORT"); else role=(--address "$HEAD:$PORT"); fi
    exec searchlab node "${role[@]}" --cpus "$SLURM_CPUS_PER_TASK"' 2>&1)

started_nodes=0
while ((started_nodes < SLURM_JOB_NUM_NODES)); do
    read -r line <&3
    echo "$line"
    case $line in
        "The head is up"* | "Joined the cluster"*) started_nodes=$((started_nodes + 1)) ;;
        error:*) exit 1 ;;
    esac
done
cat <&3 &

searchlab sweep "$@" --address "$HEAD:$PORT" &
driver=$!
out_of_time=false
trap 'out_of_time=true; kill -TERM "$driver" || true' USR1
trap : TERM # Slurm sends it to the driver too, and itself requeues a job that it preempts

# A trap interrupts `wait` while the driver is still saving.
while kill -0 "$driver" 2>/dev/null; do wait "$driver" || true; done
status=0
wait "$driver" || status=$?

if $out_of_time && ((status != 0)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
