"""Starts the real servers that `make servers` installs."""

import os
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2] / ".servers"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def llama_cpp(folder):
    port = free_port()
    command = [ROOT / "llama/bin/llama-server", "-m", ROOT / "smol.gguf", "--alias", "smol", "--port", str(port)]
    command += ["--override-kv", "tokenizer.ggml.pre=str:smollm", "--host", "127.0.0.1", "-t", "1", "-tb", "1"]
    command += ["-c", "4096", "--cache-ram", "0", "--offline", "--no-ui"]
    url = f"http://127.0.0.1:{port}"
    yield from _serve(command, {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}, f"{url}/health", f"{url}/v1", folder)


def ollama(folder):
    host = f"127.0.0.1:{free_port()}"
    env = {"OLLAMA_HOST": host, "OLLAMA_MODELS": str(ROOT / "models"), "OLLAMA_NO_CLOUD": "1", "HOME": str(folder)}
    yield from _serve(
        [ROOT / "ollama/bin/ollama", "serve"], env, f"http://{host}/api/version", f"http://{host}", folder
    )


def _serve(command, env, health_url, base_url, folder):
    if not (ROOT / "smol.gguf").exists():
        give_up = pytest.fail if os.environ.get("SAR_GUARD_REQUIRE_SERVERS") else pytest.skip
        give_up("the real servers are not installed; run `make servers`")
    log = folder / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(command, env=os.environ | env, stdout=output, stderr=output)
    try:
        for _ in range(600):
            if process.poll() is not None or _answers(health_url):
                break
            time.sleep(0.2)
        assert _answers(health_url), log.read_text()[-2000:]
        yield base_url
    finally:
        process.terminate()
        process.wait(30)


def _answers(url):
    try:
        with urllib.request.urlopen(url, timeout=5):
            return True
    except OSError:
        return False
