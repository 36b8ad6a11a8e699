"""Fetches one large file. The request holds no key, so redirects are followed."""

import time
from contextlib import closing

lazy import httpx
lazy from socksio import SOCKSError

from mj.providers.http import Unreachable, client

_MAX_BYTES = 2 << 30
_SECONDS_OF_SILENCE = 30
_LEAST_BYTES_A_SECOND = 1024


def download(url: str, path: str) -> None:
    try:
        # Unencoded, because the hash is that of the file as it is served.
        with client({"Accept-Encoding": "identity"}, _SECONDS_OF_SILENCE) as opened:
            request = opened.build_request("GET", url)
            # httpx would read the body of each redirect, however large.
            for _ in range(opened.max_redirects):
                with closing(opened.send(request, stream=True)) as response:
                    if not response.next_request:
                        _save(response, path)
                        return
                    request = response.next_request
    except httpx.HTTPError, httpx.InvalidURL, SOCKSError, ValueError:
        raise Unreachable("the connection failed", sent=True) from None
    raise Unreachable("it is redirected too often", sent=True)


def _save(response: httpx.Response, path: str) -> None:
    if not response.is_success:
        raise Unreachable(f"HTTP {response.status_code}", sent=True)
    announced, started = int(response.headers.get("Content-Length", 0)), time.monotonic()
    with open(path, "wb") as file:
        for chunk in response.iter_raw():
            if max(announced, file.tell() + len(chunk)) > _MAX_BYTES:
                raise Unreachable("the file is over 2 GiB", sent=True)
            file.write(chunk)
            earned = _SECONDS_OF_SILENCE + file.tell() / _LEAST_BYTES_A_SECOND
            if time.monotonic() - started > earned:
                raise Unreachable("it comes at under 1 KiB a second", sent=True)
