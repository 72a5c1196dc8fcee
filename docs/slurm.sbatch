#!/bin/bash
# One run of a study for each task of a job array. `--dry-run` prints the range of indexes.
#
#   sbatch --array=0-14 docs/slurm.sbatch reproduce r2d2 --tier paper --out /shared/r2d2
#   research report /shared/r2d2
#
#SBATCH --job-name=research
#SBATCH --time=04:00:00
#SBATCH --cpus-per-task=16
#SBATCH --gpus=1
#SBATCH --mem=64G
#SBATCH --requeue
#SBATCH --signal=B:USR1@300
#SBATCH --open-mode=append

# In the background, since bash runs no trap while it waits for a command in the foreground.
research "$@" --index "$SLURM_ARRAY_TASK_ID" &
study=$!
trap 'out_of_time=1; kill -USR1 "$study"' USR1
trap 'kill -TERM "$study"' TERM # on pre-emption, SLURM requeues by itself

wait "$study"
status=$?
while kill -0 "$study" 2>/dev/null; do # a signal ends the wait before the run has saved
    wait "$study"
    status=$?
done

if [ -n "${out_of_time:-}" ] && [ "$status" -ne 0 ]; then
    scontrol requeue "${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}"
fi
exit "$status"
