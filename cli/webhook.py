"""Posting an event to a URL, for ebph-notify."""

import base64
import html
import http.client
import json
import signal
import time
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

from ebph import __version__
from ebph._errors import BadInput, Failure
from ebph.events.formats import formatted
from ebph.events.settings import EventFormat
from ebph.events.types import LoggedEvent

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 10
_WORTH_RETRYING = (408, 425, 429, *range(500, 600))


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Refuses redirects: urllib would follow one with a GET, and silently lose the event."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def _time_out(*_: object) -> None:
    raise TimeoutError("timed out")


class Webhook:
    """Posts events to one URL, and retries a post that fails.

    A URL often holds a secret, so messages name only its host.
    """

    def __init__(
        self, url: str, timeout: float, retries: int, format: EventFormat = "ebph"
    ) -> None:
        try:
            parts = urllib.parse.urlsplit(url)
            is_plain = url.isascii() and url.isprintable() and " " not in url
            if not (is_plain and parts.scheme in ("http", "https") and parts.hostname):
                raise ValueError
            _ = parts.port
        except ValueError:
            raise BadInput("the webhook must be an http:// or https:// URL, in ASCII") from None
        login, _, self._host = parts.netloc.rpartition("@")
        self._url = parts._replace(netloc=self._host).geturl()
        self._headers = {"Content-Type": "application/json", "User-Agent": f"ebpH/{__version__}"}
        if login:
            secret = base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()
            self._headers["Authorization"] = f"Basic {secret}"
        self._timeout = timeout
        self._retries = retries
        self._format = format
        self._opener = urllib.request.build_opener(_NoRedirects)

    def post(self, event: LoggedEvent, title: str, message: str) -> None:
        # Chat services show `text`, and would act on mentions and links outside code.
        quoted = html.escape(message, quote=False).replace("`", "'")
        text = {"text": f"{title}: `{quoted}`"} if self._format == "ebph" else {}
        body = json.dumps({**formatted(event, self._format), **text}).encode()
        for attempt in range(self._retries + 1):
            time.sleep(attempt and min(_FIRST_PAUSE * 2 ** (attempt - 1), _LONGEST_PAUSE))
            try:
                return self._try(body)
            except urllib.error.HTTPError as error:
                problem = f"status {error.code}"
                if error.code not in _WORTH_RETRYING:
                    break
            except (OSError, ValueError, http.client.HTTPException) as error:
                problem = str(getattr(error, "reason", error))
        tries = f"{attempt + 1} tries" if attempt else "1 try"
        raise Failure(
            f"gave up on event {event.get('id')} at {self._host} after {tries}: {problem}"
        )

    def _try(self, body: bytes) -> None:
        """Posts once, within the timeout.

        A socket's timeout alone would let a receiver that drips bytes hold us for ever.
        """
        signal.signal(signal.SIGALRM, _time_out)
        signal.setitimer(signal.ITIMER_REAL, self._timeout, self._timeout)
        try:
            request = urllib.request.Request(self._url, body, self._headers)
            self._opener.open(request, timeout=self._timeout).close()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
