"""One HTTP exchange with a hard deadline and a bounded reply."""

import threading
import zlib
from dataclasses import dataclass, field
from functools import cache
from typing import Any
lazy from ssl import SSLContext

lazy import httpx
lazy from socksio import SOCKSError

from mj.schema.documents import MAX_BYTES
from mj.schema.version import VERSION


class Unreachable(Exception):
    """No reply came. The message never holds a URL or a header."""

    def __init__(self, reason: str, *, sent: bool) -> None:
        super().__init__(reason)
        # Whether the server may have acted on the request.
        self.sent = sent


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes = field(repr=False)
    retry_after: str | None = None


_LOADING = threading.Lock()


@cache
def _certificates() -> SSLContext:
    """Loading them costs more than a request does, so it is done once."""
    return httpx.create_ssl_context()


def client(headers: dict[str, str], seconds: float) -> httpx.Client:
    try:
        with _LOADING:
            trusted = _certificates()
        headers = {"User-Agent": f"mj/{VERSION}", **headers}
        return httpx.Client(headers=headers, timeout=seconds, verify=trusted)
    except ImportError, OSError, ValueError, httpx.InvalidURL:
        raise Unreachable("the proxy or certificate settings are unusable", sent=False) from None


def exchange(method: str, url: str, seconds: float, **request: Any) -> Reply:
    """Redirects are not followed, since they would carry a key to another place."""
    call = _Call(client({"Accept": "application/json", "Accept-Encoding": "gzip"}, seconds))
    # httpx times each read, so a reply that trickles in would never time out.
    caller = threading.Thread(target=call.make, args=(method, url, request), daemon=True)
    caller.start()
    caller.join(seconds)
    with call.deciding:
        call.abandoned = True
    if isinstance(outcome := call.outcome, Reply):
        return outcome
    silence = f"no {'reply' if call.sent else 'connection'} in {seconds:g} s"
    raise Unreachable(outcome or silence, sent=call.sent)


class _Call:
    """Once it is abandoned, a request that has not left yet never does."""

    def __init__(self, opened: httpx.Client) -> None:
        self._client = opened
        self.deciding = threading.Lock()
        self.sent = self.abandoned = False
        # The reply, or why there is none.
        self.outcome: Reply | str | None = None

    def make(self, method: str, url: str, request: dict[str, Any]) -> None:
        watched = {"trace": self._before_step}
        try:
            with (
                self._client,
                self._client.stream(method, url, extensions=watched, **request) as response,
            ):
                self.outcome = self._read(response)
        except httpx.TimeoutException, _Abandoned:
            pass
        except (httpx.ConnectError, httpx.ProxyError, SOCKSError) as error:
            untrusted = "CERTIFICATE" in str(error)
            self.outcome = "its certificate is not trusted" if untrusted else "no connection"
        except (
            httpx.InvalidURL,
            httpx.UnsupportedProtocol,
            httpx.LocalProtocolError,
            ValueError,
        ) as error:
            # Headers are checked just after the step that sends them has begun.
            self.sent &= not isinstance(error, httpx.LocalProtocolError)
            self.outcome = "its URL, key or headers are not valid in HTTP"
        except httpx.HTTPError, OSError, zlib.error:
            self.outcome = "the connection broke"

    def _before_step(self, step: str, about: dict[str, Any]) -> None:
        # A proxy is asked for its tunnel in the same way.
        if step.endswith("send_request_headers.started") and about["request"].method != b"CONNECT":
            with self.deciding:
                if self.abandoned:
                    raise _Abandoned
                self.sent = True

    def _read(self, response: httpx.Response) -> Reply | str:
        """httpx would inflate each piece whole, and as many times over as the reply says."""
        body = bytearray()
        for chunk in response.iter_raw():
            if self.abandoned:
                raise _Abandoned
            body += chunk
            if len(body) > MAX_BYTES:
                break
        content = bytes(body)
        if (
            len(body) <= MAX_BYTES
            and "gzip" in response.headers.get("Content-Encoding", "").lower()
        ):
            content = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(body, MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            return "the reply is over 16 MiB"
        return Reply(response.status_code, content, response.headers.get("Retry-After"))


class _Abandoned(Exception):
    pass
