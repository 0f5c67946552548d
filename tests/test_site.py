"""The site's settings and hook, on a small manual. `make site` builds the real one."""

import shutil
from pathlib import Path

import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config
from mkdocs.exceptions import Abort
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from tests.support.browser import opened

ROOT = Path(__file__).parents[1]
PAGES = {
    "README.md": "# Home\n\n[A guide](docs/guides/chat.md#p_correct-and-other-words), [the licence](LICENSE)",
    "CHANGELOG.md": "# Changelog",
    "CONTRIBUTING.md": "# Contributing\n\n[The examples](examples/)",
    "LICENSE": "Free to use.",
    "docs/guides/chat.md": "# Chat\n\n## `p_correct`, and other words\n\n[More](../../examples/README.md)",
    "docs/how-it-works.md": "# How it works",
    "docs/reference/formats.md": "# Formats",
    "examples/README.md": "# Examples\n\n[A program](chat.py)",
    "examples/chat.py": '"""\n```\n<b>[no link](nowhere.md)</b>\n```\n"""',
}


def built(folder, pages):
    for name, text in pages.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for name in ("sar_guard", "scripts", "integrations"):
        (folder / name).symlink_to(ROOT / name)
    nav = [name for name in pages if name.endswith(".md")] + [f"docs/reference/{x}.md" for x in ("python", "commands")]
    config = load_config(shutil.copy(ROOT / "mkdocs.yml", folder), nav=nav)
    config.plugins["mkdocstrings"].config.enabled = False  # It takes most of the time.
    build(config)
    return folder / "site"


@pytest.mark.browser
def test_links_beyond_the_docs_and_the_search_work_and_no_other_host_is_asked(tmp_path, hosted):
    url = hosted(Starlette(routes=[Mount("/", StaticFiles(directory=built(tmp_path, PAGES)))]))
    with opened(f"{url}/index.html") as (page, events):
        for name in ("A guide", "More", "A program"):
            page.locator("article").get_by_role("link", name=name).click()
            page.wait_for_load_state()
        assert page.locator("article pre").inner_text().strip() == PAGES["examples/chat.py"]

        page.get_by_role("textbox", name="Search").press_sequentially("--max-served-error")
        page.locator(".md-search-result__item:first-child [href*='commands.html'] mark:text('served')").first.wait_for()

    assert [event for event in events if not event.startswith(url)] == []


def test_a_broken_link_and_a_broken_anchor_fail_the_build(tmp_path, caplog):
    with pytest.raises(Abort, match="2 warnings"):
        built(tmp_path, PAGES | {"CHANGELOG.md": "# Changelog\n\n[a](examples/gone.py) [b](README.md#gone)"})

    assert ("examples/gone.py" in caplog.text, "#gone" in caplog.text) == (True, True)
