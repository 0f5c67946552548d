"""Optional parts, and the packages that each needs."""

from importlib.util import find_spec

_MODULES = {
    "agents": ("langchain", "langgraph"),
    "evaluation": ("jinja2", "matplotlib", "scipy", "sklearn"),
    "langfuse": ("langfuse",),
    "local": ("torch", "transformers", "sentence_transformers"),
    "ray": ("ray", "pyarrow"),
    "serving": ("aiohttp", "fastapi", "prometheus_client", "starlette", "uvicorn"),
    "telemetry": ("prometheus_client", "opentelemetry"),
}
_EXTRA_OF = {module: extra for extra, modules in _MODULES.items() for module in modules} | {"jsonpath": "evaluation"}


def require(extra: str, *only: str) -> None:
    """`only` names the modules that are needed, where those are not the usual ones."""
    if missing := [module for module in only or _MODULES[extra] if find_spec(module) is None]:
        raise ModuleNotFoundError(what_is_missing(extra, missing), name=missing[0])


def is_installed(extra: str) -> bool:
    return all(map(find_spec, _MODULES[extra]))


def what_is_missing(extra: str, modules: list[str]) -> str:
    return f"this needs the {extra} extra ({', '.join(modules)}); {how_to_install(extra)}"


def extra_of(module: str) -> str | None:
    return _EXTRA_OF.get(module)


def how_to_install(extra: str) -> str:
    return f"run: pip install 'sar-guard[{extra}]', or pip install '.[{extra}]' in a clone"
