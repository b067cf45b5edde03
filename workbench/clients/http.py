"""What every client shares: time-outs, bounded retries of reads, a guard on writes, and errors without credentials."""

import re
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote

import httpx

from workbench.checks import number, whole_number
from workbench.errors import RemoteError, WorkbenchError
from workbench.files import PathLike, clean_text
from workbench.formats.documents import parse_json
from workbench.limits import check_limit

RETRIED_STATUSES = (429, 502, 503, 504)
FIRST_PAUSE_S = 0.25
LONGEST_PAUSE_S = 10.0
BODY_SHOWN = 300

_ADVICE = {
    401: "Check the credentials.",
    403: "Check that the account has the right role.",
    404: "Check the address, and that what you asked for exists.",
}


class StatusError(RemoteError):
    """A server answered with an error; `status` is its HTTP code, and `body` the start of what it said."""

    def __init__(self, message: str, status: int = 0, body: str = "") -> None:
        super().__init__(message)
        self.status, self.body = status, body


class _TransientError(RemoteError):
    """No answer came, for a reason that may pass."""


@dataclass(frozen=True)
class Reply:
    """A successful answer. `source` names the request, for messages."""

    status: int
    headers: httpx.Headers
    text: str
    source: str

    def json(self) -> Any:
        return parse_json(self.text, f"The answer to {self.source}")


def segment(name: object) -> str:
    """Users' text as one segment of a URL's path."""
    if not str(name).strip("."):
        raise WorkbenchError(f"{name!r} cannot be part of an address. Give a name that is not empty or only dots.")
    return quote(str(name), safe="")


class HttpClient:
    """A connection to one server. Redirects are not followed, so credentials go nowhere else.

    Args:
        auth: User name and password for basic authentication.
        authorization: The whole value of the `Authorization` header, in place of `auth`.
        certificate: A client certificate file, or a pair of certificate and key files.
        verify: `True` trusts the usual authorities, a path trusts that CA file, and `False` checks nothing.
        timeout_s: The longest wait to connect, and for each part of an answer.
        retries: How many more times a read is tried after a lost connection or a busy server. Writes go once.
        allow_writes: Whether calls that change the server's state may be sent.
    """

    def __init__(
        self,
        url: str,
        *,
        auth: tuple[str, str] | None = None,
        authorization: str | None = None,
        certificate: PathLike | tuple[PathLike, PathLike] | None = None,
        verify: bool | PathLike = True,
        timeout_s: float = 30,
        retries: int = 2,
        allow_writes: bool = False,
    ) -> None:
        self.url = _checked_url(url)
        self.timeout_s = number(timeout_s, "timeout_s", positive=True)
        self.retries = whole_number(retries, "retries", least=0)
        self.allow_writes = allow_writes
        if auth is not None and not (isinstance(auth, tuple | list) and [type(part) for part in auth] == [str, str]):
            raise WorkbenchError("auth must be a pair of texts: (user name, password).")
        if authorization is not None and not re.fullmatch(r"[!-~]+(?: [!-~]+)*", authorization):
            raise WorkbenchError("The token is empty or has characters that a header cannot hold. Copy it again.")
        self._secrets = [auth[1]] if auth and auth[1] else []
        self._http = httpx.Client(
            base_url=self.url,
            auth=httpx.BasicAuth(*auth) if auth else None,
            headers={"Authorization": authorization} if authorization else None,
            verify=_tls_context(verify, certificate),
            timeout=self.timeout_s,
        )

    def get(self, path: str, params: Mapping[str, Any] | None = None) -> Reply:
        """Read any path of the API, trying again after a lost connection or a busy server.

        Args:
            path: What follows the client's `url`.
            params: The query's parameters. Those that are None are left out.

        Returns:
            The answer, with its `status`, `headers`, `text` and `json()`.

        Example:
            >>> scheduler.get("ws/v1/partitions").json()[0]["name"]
            'default'
        """
        for attempt in range(self.retries):
            try:
                return self._reply("GET", path, params=params)
            except (_TransientError, StatusError) as error:
                if isinstance(error, StatusError) and error.status not in RETRIED_STATUSES:
                    raise
                time.sleep(min(FIRST_PAUSE_S * 2**attempt, LONGEST_PAUSE_S))
        return self._reply("GET", path, params=params)

    def send(self, method: str, path: str, *, changes: bool = True, **request: Any) -> Reply:
        """Send any request, once.

        Args:
            method: Such as `"POST"`.
            path: What follows the client's `url`.
            changes: False marks a call that only makes a report, and so needs no `allow_writes`.
            request: Keywords for httpx, such as `json`, `content` or `params`.

        Returns:
            The answer, with its `status`, `headers`, `text` and `json()`.

        Example:
            >>> scheduler.send("POST", "ws/v1/validate-conf", changes=False, content=scheduler.config()).status
            200
        """
        if changes and self.allow_writes is not True:
            raise WorkbenchError(
                f"{method} {path} would change {self.url}, so it was not sent. Connect with allow_writes=True."
            )
        try:
            return self._reply(method, path, **request)
        except _TransientError as error:
            raise RemoteError(f"{error} The call may have taken effect: look before you send it again.") from None

    @contextmanager
    def stream(self, method: str, path: str, **request: Any) -> Iterator[httpx.Response]:
        """Open a request whose answer is read piece by piece. Any failure in the block becomes a `RemoteError`.

        Args:
            method: Such as `"GET"`.
            path: What follows the client's `url`.
            request: Keywords for httpx, such as `params` or `timeout`.

        Yields:
            A successful httpx response whose body is not read yet.

        Example:
            >>> with scheduler.stream("GET", "ws/v1/partitions") as response:
            ...     response.status_code
            200
        """
        if self._http.is_closed:
            raise WorkbenchError(f"The connection to {self.url} is closed. Make a new client.")
        source = self._source(method, path)
        params = {key: value for key, value in (request.pop("params", None) or {}).items() if value is not None}
        try:
            with self._http.stream(method, path, params=params or None, **request) as response:
                if not response.is_success:
                    raise self._refusal(response, source)
                yield response
        except httpx.TimeoutException:
            raise _TransientError(f"{source} timed out. Check the server, or raise timeout_s.") from None
        except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError, UnicodeError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                fix = "If the server has a private CA, pass its file as verify=."
                raise RemoteError(f"{source}: the server's certificate is not trusted ({error}). {fix}") from None
            reason = self._masked(str(error)) or type(error).__name__
            raise _TransientError(f"{source} failed ({reason}). Check the address and the network.") from None

    def close(self) -> None:
        """Close the connection, as the end of a `with` block does.

        Example:
            >>> scheduler.close()
        """
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.url}, {'writes allowed' if self.allow_writes else 'read only'}>"

    def _source(self, method: str, path: str) -> str:
        return f"{method} {self.url}/{path.lstrip('/')}"

    def _reply(self, method: str, path: str, **request: Any) -> Reply:
        source, body = self._source(method, path), bytearray()
        with self.stream(method, path, **request) as response:
            for chunk in response.iter_bytes():
                body += chunk
                check_limit("file_bytes", len(body), f"The answer to {source}")
        return Reply(response.status_code, response.headers, clean_text(body.decode(errors="replace")), source)

    def _refusal(self, response: httpx.Response, source: str) -> StatusError:
        status = response.status_code
        sent = response.request.headers.get("Authorization", "").split()[-1:]
        body = self._masked(next(response.iter_bytes(1 << 14), b"").decode(errors="replace"), *sent)
        said = " ".join(body.split())[:BODY_SHOWN]
        advice = "Redirects are not followed: give the final address." if status < 400 else _ADVICE.get(status, "")
        answer = f"{status} {httpx.codes.get_reason_phrase(status)}".strip() + (f": {said.rstrip('.')}" if said else "")
        return StatusError(f"{source} was answered with {answer}. {advice}".strip(), status, body)

    def _masked(self, text: str, *more_secrets: str) -> str:
        """Servers and proxies sometimes echo a request in an error page."""
        for secret in (*more_secrets, *self._secrets):
            text = text.replace(secret, "***")
        return text


def _checked_url(url: str) -> str:
    """The address without a last slash. It is never echoed, since a faulty one may hold a password."""
    try:
        parsed = httpx.URL(url.strip())
        usable = parsed.scheme in ("http", "https") and parsed.host and 0 < (parsed.port or 1) < 1 << 16
    except (httpx.InvalidURL, AttributeError, TypeError, UnicodeError):
        usable = False
    if usable and "@" in url:
        raise WorkbenchError("The address holds credentials, which would show in messages. Pass them as auth=.")
    if not usable or parsed.query or parsed.fragment:
        raise WorkbenchError("Give the server's address as https://host or http://host:port, with no ? or # part.")
    return str(parsed).rstrip("/")


def _tls_context(verify: bool | PathLike, certificate: PathLike | tuple[PathLike, PathLike] | None) -> ssl.SSLContext:
    try:
        if isinstance(verify, bool):
            context = httpx.create_ssl_context(verify=verify)
        else:
            context = ssl.create_default_context(cafile=verify)
    except (OSError, TypeError, ValueError) as error:
        raise WorkbenchError(f"Cannot load the CA file {verify} ({error}). Give a PEM file, True or False.") from None
    if certificate is not None:
        files = certificate if isinstance(certificate, tuple | list) else (certificate, None)
        try:
            # An empty password makes an encrypted key fail, where OpenSSL would prompt on a hidden terminal.
            context.load_cert_chain(files[0], files[1], password="")
        except (OSError, TypeError, ValueError, IndexError) as error:
            fix = "Give one PEM file, or a pair of certificate and unencrypted key files."
            raise WorkbenchError(f"Cannot load the client certificate ({error}). {fix}") from None
    return context
