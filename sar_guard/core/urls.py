"""The addresses of servers, as users give them."""

from urllib.parse import urlsplit


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def checked_url(name: str, url: str) -> str:
    try:
        if is_url(url) and (parts := urlsplit(url)).hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise ValueError(f"{name} must be an http or https URL, such as http://localhost:8000/v1")


def without_password(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
