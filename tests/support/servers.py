"""Starts the real servers that `make servers` installs."""

import json
import os
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2] / ".servers"


class Running(NamedTuple):
    url: str
    process: subprocess.Popen


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def llama_cpp(folder, *flags, port=None, threads=1):
    port = port or free_port()
    command = [ROOT / "llama/bin/llama-server", "-m", ROOT / "smol.gguf", "--alias", "smol", "--port", str(port)]
    command += ["--override-kv", "tokenizer.ggml.pre=str:smollm", "--host", "127.0.0.1", "-t", str(threads)]
    command += ["-c", "4096", "--cache-ram", "0", "--offline", "--no-ui", *flags]
    url = f"http://127.0.0.1:{port}"
    env = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    with _serve(command, env, f"{url}/health", folder) as process:
        yield Running(f"{url}/v1", process)


@contextmanager
def ollama(folder):
    host = f"127.0.0.1:{free_port()}"
    env = {"OLLAMA_HOST": host, "OLLAMA_MODELS": str(ROOT / "models"), "OLLAMA_NO_CLOUD": "1", "HOME": str(folder)}
    with _serve([ROOT / "ollama/bin/ollama", "serve"], env, f"http://{host}/api/version", folder) as process:
        yield Running(f"http://{host}", process)


@contextmanager
def vllm(folder, *flags):
    port = free_port()
    command = [ROOT.parent / "scripts/vllm/serve", str(port), *flags]
    with _serve(command, {}, f"http://127.0.0.1:{port}/health", folder, needs=ROOT / "vllm/installed") as process:
        yield Running(f"http://127.0.0.1:{port}/v1", process)


@contextmanager
def prometheus(folder, scraped_port, rules):
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(rules)],
        "scrape_configs": [{"job_name": "app", "static_configs": [{"targets": [f"127.0.0.1:{scraped_port}"]}]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    host = f"127.0.0.1:{free_port()}"
    command = [ROOT / "prometheus/bin/prometheus", f"--config.file={folder}/prometheus.yml"]
    command += [f"--storage.tsdb.path={folder}/data", f"--web.listen-address={host}"]
    with _serve(command, {}, f"http://{host}/-/ready", folder):
        yield f"http://{host}"


@contextmanager
def _serve(command, env, health_url, folder, needs=None):
    if not (ROOT / "smol.gguf").exists() or not (needs or command[0]).exists():
        give_up = pytest.fail if os.environ.get("SAR_GUARD_REQUIRE_SERVERS") else pytest.skip
        give_up("the real servers are not installed; run `make servers`")
    log = folder / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(command, env=os.environ | env, stdout=output, stderr=output)
    try:
        for _ in range(3000):
            if process.poll() is not None or _answers(health_url):
                break
            time.sleep(0.2)
        assert _answers(health_url), log.read_text()[-2000:]
        yield process
    finally:
        process.terminate()
        process.wait(30)


def _answers(url):
    try:
        with urllib.request.urlopen(url, timeout=5):
            return True
    except OSError:
        return False
