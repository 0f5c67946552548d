"""What `doctor` ends with: the code and the command that put a guard on the server that it probed."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit, urlunsplit

from sar_guard.cli.shared import printable
from sar_guard.core.urls import is_url
from sar_guard.scoring.blend import AUTO

IN_PYTHON = "To guard it in Python, paste this:"

_THRESHOLD = 0.5
_PROXY_PORT = 8080


@dataclass(frozen=True)
class SetUp:
    base_url: str
    model: str
    max_tokens: int
    settings: Mapping[str, object]
    """The keywords of `SARGuard` that differ from its defaults. Each is a flag of `serve` too."""

    def __str__(self) -> str:
        """Neither wrapped nor indented, so that it runs as it is copied."""
        port = _PROXY_PORT + (urlsplit(self.base_url).port == _PROXY_PORT)  # It is llama.cpp's default too.
        parts = [f"To guard it for any app, run this proxy and use http://localhost:{port}/v1:", self._command(port)]
        if any(_without_secrets(each) != each for each in (self.base_url, *self.settings.values())):
            parts.insert(0, "A URL's password and query are left out below. Add them yourself, or use OPENAI_API_KEY.")
        return printable("\n\n".join([*parts, IN_PYTHON, self._code()]))

    def _command(self, port: int) -> str:
        flags = [
            f"--{name} {shlex.quote(str(_without_secrets(each)))}"
            for name, value in self.settings.items()
            for each in (value if isinstance(value, list) else [value])
        ]
        url = shlex.quote(str(_without_secrets(self.base_url)))
        policy = f"--threshold {_THRESHOLD} --on-uncertain abstain" + (f" --port {port}" if port != _PROXY_PORT else "")
        return " \\\n  ".join(filter(None, [f"sar-guard serve --base-url {url}", " ".join(flags), policy]))

    def _code(self) -> str:
        key = os.environ.get("OPENAI_API_KEY", "")
        # A server chooses its model's name, and may echo what it was sent. A short key is a placeholder.
        model = self.model.replace(key, "...") if len(key) >= 8 else self.model
        estimator = self.settings.get("estimator", AUTO)
        is_auto = (estimator[0] if isinstance(estimator, list) else estimator) == AUTO
        advice = "A first value" if is_auto else "Only a guess for this estimator"
        lines = [
            *(["import os", ""] if key else []),
            "from langchain_openai import ChatOpenAI",
            "",
            "from sar_guard import Abstain, SARGuard, get_verdict",
            "",
            "llm = ChatOpenAI(",
            f"    base_url={_literal(self.base_url)},",
            f"    model={_literal(model)},",
            '    api_key=os.environ["OPENAI_API_KEY"],' if key else '    api_key="none",',
            "    temperature=0,",
            f'    extra_body={{"max_tokens": {self.max_tokens}}},  # A reply that is cut off is uncertain.',
            ")",
            "guard = SARGuard(",
            f"    threshold={_THRESHOLD},  # {advice}; see sar-guard calibrate.",
            '    on_uncertain=Abstain("I don\'t know."),',
            *(f"    {name}={_literal(value)}," for name, value in self.settings.items()),
            ")",
            'reply = guard.wrap(llm).invoke("In a few words: what is the capital of France?")',
            "print(reply.text, get_verdict(reply).confidence)",
        ]
        return "\n".join(lines)


def _without_secrets(value: object) -> object:
    if not is_url(value):
        return value
    parts = urlsplit(str(value))
    if "@" not in parts.netloc and not parts.query:
        return value
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def _literal(value: object) -> str:
    """`repr` spells out quotes, line ends and control characters, so a server's text stays a string."""
    text = repr(_without_secrets(value))
    return text if '"' in text or "\\" in text else text.replace("'", '"')
