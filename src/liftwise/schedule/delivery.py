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

Sender = Callable[[Digest, Links], None]
"""A function that delivers a digest to one recipient, or raises Undelivered."""


def targets_of(deliver: Deliver) -> dict[str, Sender]:
    """Maps each recipient's name, such as "slack 1a2b3c4d", to its sender. Names are stable and reveal no URL."""
    targets: dict[str, Sender] = {}
    if email := deliver.email:
        targets |= {f"email {address}": partial(_send_mail, email, address) for address in email.to}
    for kind, urls, message in (("slack", deliver.slack, slack_message), ("webhook", deliver.webhook, webhook_message)):
        targets |= {f"{kind} {sha256(url.encode()).hexdigest()[:8]}": partial(_post_json, url, message) for url in urls}
    return targets


def _parse_url(url_template: str, schemes: tuple[str, ...]) -> SplitResult:
    """Fills in a URL's environment variables, and checks that it has a host and one of `schemes`."""
    text = expand_environment(url_template).strip()
    with suppress(ValueError):
        url = urlsplit(text)
        if url.scheme in schemes and url.hostname and url.port != 0:
            return url
    raise Undelivered(f"Its URL is not of the form {schemes[0]}://host. In a password, write / # ? as %2F %23 %3F.")


@contextmanager
def _as_undelivered() -> Iterator[None]:
    """Turns the block's network errors into Undelivered, with a message that quotes neither URL nor reply."""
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


def _send_mail(email: Email, recipient: str, digest: Digest, links: Links) -> None:
    """Mails the digest to one recipient. With smtp://, a server on another machine must offer encryption."""
    url = _parse_url(email.smtp, tuple(_PORTS))
    message = mail_message(digest, links, email.sender, email.to)
    host, port, tls_context = str(url.hostname), url.port or _PORTS[url.scheme], ssl.create_default_context()
    connect = partial(smtplib.SMTP_SSL, context=tls_context) if url.scheme == "smtps" else smtplib.SMTP
    with _as_undelivered(), closing(connect(host, port, timeout=TIMEOUT)) as server:
        server.ehlo_or_helo_if_needed()
        if url.scheme == "smtp" and server.has_extn("starttls"):
            server.starttls(context=tls_context)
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


def _post_json(url_template: str, message: Callable[[Digest, Links], object], digest: Digest, links: Links) -> None:
    """Posts the digest as the JSON that `message` makes. A login in the URL is sent as basic authentication."""
    url = _parse_url(url_template, ("https", "http"))
    body = json.dumps(message(digest, links)).encode()
    headers = {"Content-Type": "application/json", "User-Agent": "liftwise", "Idempotency-Key": digest_id(digest)}
    login, _, host = url.netloc.rpartition("@")
    if login:
        headers["Authorization"] = f"Basic {b64encode(unquote(login).encode()).decode()}"
    with _as_undelivered():
        request = Request(url._replace(netloc=host).geturl(), body, headers)
        build_opener(_NoRedirects).open(request, timeout=TIMEOUT).close()
