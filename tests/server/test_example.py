"""The example, on a real server and the default's real models."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import free_port

pytestmark = [pytest.mark.models, pytest.mark.servers]


def test_the_example_serves_a_fact_and_withholds_a_guess(llama_cpp):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"BASE_URL": llama_cpp, "PORT": str(free_port()), "PATH": path}

    printed = subprocess.check_output([Path(__file__).parents[2] / "examples/proxy.sh"], env=variables)

    fact, guess = map(json.loads, printed.splitlines())
    assert ("Paris" in fact["choices"][0]["message"]["content"], fact["sar"]["status"]) == (True, "confident")
    assert (guess["choices"][0]["message"]["content"], guess["sar"]["status"]) == ("I don't know.", "uncertain")
