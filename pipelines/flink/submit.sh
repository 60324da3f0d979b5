#!/usr/bin/env bash
# Submit a live job to a Flink cluster. The arguments are those of `fdstream calibrate`, and any of
# Beam's; they override the ones below. docs/guides/flink.md says how to start the three services.
#
#   pipelines/flink/submit.sh kafka://kafka:9092/scores -o kafka://kafka:9092/calibrated \
#       --timestamp none --window 5m
set -euo pipefail

# A savepoint restores only at the max_parallelism that it was taken with, so never change that.
# The command itself retains checkpoints. Restarts are left to config.yaml, as Beam's options for
# them allow only a fixed count and delay.
exec fdstream calibrate \
    --runner=PortableRunner \
    --job_endpoint="${JOB_ENDPOINT:-localhost:8099}" \
    --expansion-service="${EXPANSION_SERVICE:-localhost:8097}" \
    --environment_type=EXTERNAL \
    --environment_config="${WORKER_POOL:-localhost:50000}" \
    --parallelism=2 \
    --max_parallelism=128 \
    --checkpointing_interval=10000 \
    "$@"
