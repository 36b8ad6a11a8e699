"""Fetches one large file. The request holds no key, so redirects are followed."""

from mj.providers.http import Unreachable
from mj.schema.version import VERSION

_MAX_BYTES = 2 << 30
_SECONDS_OF_SILENCE = 30


def download(url: str, path: str) -> None:
    import httpx

    # Unencoded, because the hash is that of the file as it is served.
    headers = {"User-Agent": f"mj/{VERSION}", "Accept-Encoding": "identity"}
    try:
        with (
            httpx.stream(
                "GET", url, headers=headers, timeout=_SECONDS_OF_SILENCE, follow_redirects=True
            ) as response,
            open(path, "wb") as file,
        ):
            if not response.is_success:
                raise Unreachable(f"HTTP {response.status_code}", sent=True)
            announced = int(response.headers.get("Content-Length", 0))
            for chunk in response.iter_raw():
                if max(announced, file.tell()) > _MAX_BYTES:
                    raise Unreachable("the file is over 2 GiB", sent=True)
                file.write(chunk)
    except (httpx.HTTPError, httpx.InvalidURL, ImportError, ValueError):
        raise Unreachable("the connection failed", sent=True) from None
