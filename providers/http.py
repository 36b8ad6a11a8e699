"""One HTTP exchange with a hard deadline and a bounded reply."""

import threading
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from mj.schema.documents import MAX_BYTES
from mj.schema.version import VERSION

if TYPE_CHECKING:
    from ssl import SSLContext


class Unreachable(Exception):
    """No reply came. The message never holds a URL or a header."""

    def __init__(self, reason: str, *, sent: bool) -> None:
        super().__init__(reason)
        # Whether the server may have acted on the request.
        self.sent = sent


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes
    retry_after: str | None = None


_LOADING = threading.Lock()


@cache
def _certificates() -> "SSLContext":
    """Loading them costs more than a request does, so it is done once."""
    import httpx

    return httpx.create_ssl_context()


def exchange(method: str, url: str, seconds: float, **request: Any) -> Reply:
    """Redirects are not followed, since they would carry a key to another place."""
    import httpx

    outcome: list[Reply | Unreachable] = []

    def call() -> None:
        headers = {"Accept": "application/json", "User-Agent": f"mj/{VERSION}"}
        try:
            with _LOADING:
                trusted = _certificates()
            with (
                httpx.Client(headers=headers, timeout=seconds, verify=trusted) as client,
                client.stream(method, url, **request) as response,
            ):
                body = bytearray()
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > MAX_BYTES:
                        outcome.append(Unreachable("the reply is over 16 MiB", sent=True))
                        return
                wait = response.headers.get("Retry-After")
                outcome.append(Reply(response.status_code, bytes(body), wait))
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            why = (
                "its certificate is not trusted" if "CERTIFICATE" in str(error) else "no connection"
            )
            outcome.append(Unreachable(why, sent=False))
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError, ValueError):
            outcome.append(Unreachable("its URL, key or headers are not valid in HTTP", sent=False))
        except (ImportError, OSError):
            outcome.append(
                Unreachable("the proxy or certificate settings are unusable", sent=False)
            )
        except httpx.TimeoutException:
            pass
        except httpx.HTTPError:
            outcome.append(Unreachable("the connection broke", sent=True))

    # httpx times each read, so a reply that trickles in would never time out.
    caller = threading.Thread(target=call, daemon=True)
    caller.start()
    caller.join(seconds + 0.1)
    result = outcome[0] if outcome else Unreachable(f"no reply in {seconds:g} s", sent=True)
    if isinstance(result, Unreachable):
        raise result
    return result
