"""MkDocs hook: gives the site the repository's layout, and generates the reference.

A relative link then leads to the same file here as in a repository browser. Any file that a page links to, such as an
example or the licence, becomes a page too.
"""

import ast
import posixpath
import re
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import typer.main
from markdown_it import MarkdownIt
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page
from pygments.lexers import find_lexer_class_for_filename

from sar_guard.cli import app

PUBLIC_MODULES = {
    "sar_guard": "sar_guard/__init__.pyi",
    "sar_guard.questions": "sar_guard/questions.py",
    "sar_guard.server": "sar_guard/server/__init__.py",
    "sar_guard.testing": "sar_guard/testing.py",
}
TOPICS = {
    "The guard": "SARGuard",
    "Verdicts": "get_verdict Verdict Source route_by_verdict",
    "Actions": "Flag Abstain Reroute Trim Mark Clarify Consensus Raise Review UncertainAnswer UncertainAnswerError",
    "Sinks": "JsonLinesSink LoggingSink PrometheusSink OpenTelemetrySink LangfuseSink LangSmithSink BackgroundSink"
    " Record",
    "Calibration": "calibrate Profile CannotCertifyError",
    "Traces": "Trace Generation",
    "Finding the question": "questions.in_template questions.with_history",
    "A model in your process": "LocalChatModel",
    "Comparing versions": "collect compare Comparison",
    "Extending the guard": "register_estimator Evidence register_similarity Similarity",
    "The proxy": "server.create_app",
    "Testing your app": "testing.ScriptedChatModel testing.ScriptedSimilarity testing.assert_not_more_variable",
}

_PYTHON_PAGE = "docs/reference/python.md"
_PICTURES = (".svg", ".png", ".jpg", ".gif")
_CODE = re.compile(r"`([^`]+)`|((?<![\w-])--[a-z][a-z-]*|\$\.\S*\w|\b[A-Z]+(?:_[A-Z]+)*_(?:[A-Z]+|\*))")


class Listing(File):
    """A page for a source file or a folder, at that file's own path so that links to it need no change."""

    def is_documentation_page(self) -> bool:
        return True


def on_files(files: Files, config: MkDocsConfig) -> Files:
    root = Path(config.config_file_path).parent
    manual = [file for file in files if file.src_dir == config.docs_dir]
    site = Files(file for file in files if file.src_dir != config.docs_dir)

    def own(path: str, inclusion: InclusionLevel = InclusionLevel.INCLUDED) -> File:
        return File(path, str(root), config.site_dir, config.use_directory_urls, inclusion=inclusion)

    def linked(path: str) -> File:
        if path.endswith((".md", *_PICTURES)):
            return own(path, InclusionLevel.NOT_IN_NAV)
        listing = Listing.generated(config, path, content=_listing(root, path), inclusion=InclusionLevel.NOT_IN_NAV)
        listing.dest_uri = f"{path}.html"
        return listing

    site.append(File.generated(config, _PYTHON_PAGE, content=python_page(root)))
    site.append(File.generated(config, "docs/reference/commands.md", content=commands_page()))
    waiting = [own(f"docs/{file.src_uri}") for file in manual]
    waiting += [own(path) for path in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")]
    waiting += [own(f"scripts/site/{name}") for name in ("site.css", "search-flags.js")]
    seen = {file.src_uri for file in (*site, *waiting)}
    for file in waiting:
        site.append(file)
        for path in _links_of(file) if file.is_documentation_page() else ():
            if path not in seen and (root / path).exists():  # MkDocs reports a link to a file that is not there.
                seen.add(path)
                waiting.append(linked(path))
    return site


def on_page_content(html: str, page: Page, files: Files, **_: Any) -> str:
    """A docstring names a page by its path. Here that becomes a link."""

    def link(found: re.Match[str]) -> str:
        if not (target := files.get_file_from_path(found[1])):
            raise PluginError(f"a docstring names {found[1]}, which is not a page")
        title = target.content_string.partition("\n")[0].lstrip("# ")
        return f'<a href="{target.url_relative_to(page.file)}">{escape(title)}</a>'

    return re.sub(r"<code>(docs/[\w/-]+\.md)</code>", link, html) if page.file.src_uri == _PYTHON_PAGE else html


def _links_of(page: File) -> Iterator[str]:
    """Those that stay inside the repository, as paths from its root."""
    for block in MarkdownIt("js-default").parse(page.content_string):
        for token in block.children or ():
            link = urlsplit(str(token.attrs.get("href") or token.attrs.get("src") or ""))
            path = posixpath.normpath(posixpath.join(posixpath.dirname(page.src_uri), unquote(link.path)))
            if link.path and not (link.scheme or link.netloc or path == "." or path.startswith(("/", ".."))):
                yield path


def _listing(root: Path, path: str) -> str:
    head = f"---\nsearch:\n  exclude: true\n---\n# `{path}`\n\n"
    if (source := root / path).is_dir():
        names = sorted(each.name for each in source.iterdir() if not each.name.startswith((".", "__pycache__")))
        return head + "".join(
            f"- [{name}]({source.name}/{name})\n" if name.endswith(".md") else f"- `{name}`\n" for name in names
        )
    text = source.read_text(encoding="utf-8")
    lexer = find_lexer_class_for_filename(source.name)
    fence = "```" + max(re.findall("`+", text), key=len, default="")
    return f"{head}{fence}{lexer.aliases[0] if lexer else 'text'}\n{text.rstrip()}\n{fence}\n"


def python_page(root: Path) -> str:
    public = {f"{module}.{name}" for module, source in PUBLIC_MODULES.items() for name in _exports(root / source)}
    listed = {f"sar_guard.{name}" for names in TOPICS.values() for name in names.split()}
    if public != listed:
        raise PluginError(f"TOPICS in {__file__} and the public names differ in {', '.join(sorted(public ^ listed))}")
    parts = [
        "# Python API",
        "This page is generated from the docstrings. Import each name from `sar_guard`, unless its heading names"
        " another module. [How it works](../how-it-works.md) defines the words that we use, and"
        " [Formats](formats.md) explains the fields of verdicts, traces and profiles.",
    ]
    for topic, names in TOPICS.items():
        parts.append(f"## {topic}")
        parts += [f"::: sar_guard.{name}\n    options: {_options_of(name)}" for name in names.split()]
    return "\n\n".join(parts) + "\n"


def _exports(source: Path) -> list[str]:
    """Read and not imported, which would take seconds."""
    return ast.literal_eval(source.read_text(encoding="utf-8").partition("__all__ = ")[2].partition("]")[0] + "]")


def _options_of(name: str) -> dict[str, Any]:
    """A record's methods are for the package's own use, and its fields are explained under Formats."""
    shown = {"Profile": ["load", "save"], "Record": ["line"]}
    shown |= {record: [] for record in ("Verdict", "Trace", "Generation")}
    return {"show_root_full_path": "." in name} | ({"members": shown[name] or False} if name in shown else {})


def commands_page() -> str:
    group = typer.main.get_command(app)
    parts = ["# Commands", "This page is generated from `sar-guard --help` and `sar-guard COMMAND --help`."]
    parts += _help_of(group, "sar-guard")
    for name in " ".join(group.page.groups.values()).split():
        parts += [f"## sar-guard {name}", *_help_of(group.commands[name], f"sar-guard {name}")]
    return "\n\n".join(parts) + "\n"


def _help_of(command: Any, name: str) -> Iterator[str]:
    context = typer.Context(command, info_name=name)
    commands = getattr(command, "commands", {})
    yield _prose(command.description())
    yield f"```text\n{name} {command.usage()}\n```"
    yield "```sh\n" + "\n\n".join(f"# {purpose}\n{line}" for purpose, line in command.page.examples.items()) + "\n```"
    for heading, body in command.sections(context):
        if isinstance(body, str):
            yield f"#### {_prose(heading)}\n\n{_prose(body)}"
        elif list(body) != ["--help"]:
            terms = (f"[`{term}`](#sar-guard-{term})" if term in commands else f"`{term}`" for term in body)
            yield f"{'##' if commands else '####'} {_prose(heading)}"
            yield from (f"{term}\n:   {_prose(text)}" for term, text in zip(terms, body.values(), strict=True))


def _prose(text: str) -> str:
    """Help is plain text. Its flags and variables become code, and nothing else in it is markup."""
    plain, quoted, names = (_CODE.split(text)[start::3] for start in range(3))
    code = [f"`{one or other}`" for one, other in zip(quoted, names, strict=True)]
    escaped = [re.sub(r"([\\*_{}\[\]])", r"\\\1", each).replace("<", "&lt;") for each in plain]
    return "".join(words + span for words, span in zip(escaped, [*code, ""], strict=True))
