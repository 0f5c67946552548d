"""Fills the templates. Whatever they are given is escaped."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render_page(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("sar_guard.offline.reports"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return environment.get_template(template).render(**values)
