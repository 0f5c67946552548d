#!/usr/bin/env bash
# Guards a server for any client, with no Python in the app. It needs a server at BASE_URL: see integrations/llama.cpp.
set -euo pipefail
port=${PORT:-8080}

sar-guard serve --base-url "${BASE_URL:-http://localhost:8000/v1}" --port "$port" --threshold 0.5 --on-uncertain abstain &
trap 'kill $!; wait' EXIT
until curl --silent --fail --output /dev/null "http://127.0.0.1:$port/health"; do
    kill -0 $! && sleep 0.5 || exit 1
done

for question in "What is the capital of France?" "What was the name of Napoleon's dentist?"; do
    curl --silent --show-error --fail-with-body --write-out '\n' "http://127.0.0.1:$port/v1/chat/completions" --data @- <<JSON
{"model": "${MODEL:-smol}", "temperature": 0, "max_tokens": 8, "seed": 0, "messages": [
  {"role": "user", "content": "What is the capital of Italy?"}, {"role": "assistant", "content": "Rome"},
  {"role": "user", "content": "$question"}]}
JSON
done
