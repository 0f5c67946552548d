#!/usr/bin/env bash
# Makes the files that `python -m benchmarks.evidence` reads. It goes on where it was stopped.
# Usage: benchmarks/evidence/record.sh FOLDER WORK, where FOLDER has traces/ and data/.
set -euo pipefail
folder=$1 work=$2
for name in triviaqa-short sciq-short sciq-sentence; do
    sar-guard enrich "$folder/traces/$name.jsonl" -o "$work/$name.jsonl" --model HuggingFaceTB/SmolLM2-1.7B-Instruct
    sar-guard enrich "$work/$name.jsonl" -o "$work/$name.second.jsonl" --second-model ibm-granite/granite-3.3-2b-instruct
done
for name in triviaqa sciq; do
    sar-guard record "$folder/data/$name.jsonl" -o "$work/fresh-$name.jsonl" --model allenai/OLMo-2-0425-1B-Instruct \
        --skip 1500 --limit 150 --max-tokens 24 --seed 0
done
