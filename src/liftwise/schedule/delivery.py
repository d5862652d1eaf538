"""Sending a digest. A URL may be a secret, so no error repeats one, nor what a server said back."""

import json
import smtplib
import ssl
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from hashlib import sha256
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from liftwise.definitions.documents import expand_environment
from liftwise.definitions.reports import Deliver, Email
from liftwise.errors import Undelivered
from liftwise.reports.messages import digest_id, mail_message, slack_message, webhook_message
from liftwise.reports.site import Links
from liftwise.results.digest import Digest

TIMEOUT = 30
_PORTS = {"smtp": 587, "smtps": 465, "smtp+plain": 25}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

Target = Callable[[Digest, Links], None]


def targets_of(deliver: Deliver) -> dict[str, Target]:
    """By a name that stays the same from call to call and gives no URL away. Each recipient is a target."""
    targets: dict[str, Target] = {}
    if email := deliver.email:
        targets |= {f"email {address}": partial(_mail, email, address) for address in email.to}
    for kind, urls, message in (("slack", deliver.slack, slack_message), ("webhook", deliver.webhook, webhook_message)):
        targets |= {f"{kind} {sha256(url.encode()).hexdigest()[:8]}": partial(_post, url, message) for url in urls}
    return targets


def _address(written: str, schemes: tuple[str, ...]) -> SplitResult:
    text = expand_environment(written).strip()
    with suppress(ValueError):
        url = urlsplit(text)
        if url.scheme in schemes and url.hostname and url.port != 0:
            return url
    raise Undelivered(f"Its URL is not of the form {schemes[0]}://host. In a password, write / # ? as %2F %23 %3F.")


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except HTTPError as error:
        error.close()
        raise Undelivered(f"The server answered HTTP {error.code}. Check the URL.") from None
    except smtplib.SMTPAuthenticationError as error:
        raise Undelivered(f"The server refused the user name and password (SMTP {error.smtp_code}).") from None
    except smtplib.SMTPRecipientsRefused as error:
        ((code, _),) = error.recipients.values()
        raise Undelivered(f"The server refused the recipient (SMTP {code}).") from None
    except smtplib.SMTPResponseException as error:
        raise Undelivered(f"The server refused the message (SMTP {error.smtp_code}).") from None
    except (OSError, HTTPException, ValueError) as error:
        cause = error.reason if isinstance(error, URLError) else error
        words = getattr(cause, "reason" if isinstance(cause, ssl.SSLError) else "strerror", None)
        raise Undelivered(f"The connection failed ({words or type(cause).__name__}). Check the URL.") from None


def _mail(email: Email, recipient: str, digest: Digest, links: Links) -> None:
    url, message = _address(email.smtp, tuple(_PORTS)), mail_message(digest, links, email.sender, email.to)
    host, port, trust = str(url.hostname), url.port or _PORTS[url.scheme], ssl.create_default_context()
    connect = partial(smtplib.SMTP_SSL, context=trust) if url.scheme == "smtps" else smtplib.SMTP
    with _translated(), closing(connect(host, port, timeout=TIMEOUT)) as server:
        server.ehlo_or_helo_if_needed()
        if url.scheme == "smtp" and server.has_extn("starttls"):
            server.starttls(context=trust)
        elif url.scheme == "smtp" and host not in _LOOPBACK:
            raise Undelivered("The server offers no encryption. If that is as it should be, use smtp+plain://.")
        if url.username:
            server.login(unquote(url.username), unquote(url.password or ""))
        server.send_message(message, email.sender, [recipient])
        with suppress(OSError):  # It is delivered, whatever happens now.
            server.quit()


class _NoRedirects(HTTPRedirectHandler):
    """A redirected POST is repeated as a GET with no body, which would pass for a delivery."""

    def redirect_request(self, *arguments: Any, **keywords: Any) -> None:
        return None


def _post(written: str, message: Callable[[Digest, Links], object], digest: Digest, links: Links) -> None:
    url, body = _address(written, ("https", "http")), json.dumps(message(digest, links)).encode()
    headers = {"Content-Type": "application/json", "User-Agent": "liftwise", "Idempotency-Key": digest_id(digest)}
    login, _, host = url.netloc.rpartition("@")
    if login:
        headers["Authorization"] = f"Basic {b64encode(unquote(login).encode()).decode()}"
    with _translated():
        request = Request(url._replace(netloc=host).geturl(), body, headers)
        build_opener(_NoRedirects).open(request, timeout=TIMEOUT).close()
