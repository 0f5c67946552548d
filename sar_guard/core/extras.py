"""Optional parts, and the packages that each needs."""

from importlib.util import find_spec

_MODULES = {
    "agents": ("langchain", "langgraph"),
    "evaluation": ("jinja2", "matplotlib", "snowballstemmer"),
    "ray": ("ray", "pyarrow"),
    "serving": ("aiohttp", "fastapi", "prometheus_client", "uvicorn"),
    "telemetry": ("prometheus_client", "opentelemetry"),
}


def require(extra: str, *only: str) -> None:
    """`only` names the modules that are needed, where those are not the usual ones."""
    if missing := [module for module in only or _MODULES[extra] if find_spec(module) is None]:
        raise ImportError(
            f"this needs the {extra} extra ({', '.join(missing)}); run: pip install 'sar-guard[{extra}]',"
            f" or pip install '.[{extra}]' in a clone"
        )
