"""A digest as mail, as a Slack message and as a webhook's JSON."""

import json
from dataclasses import asdict, replace
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate
from hashlib import sha256
from html import escape
from textwrap import shorten
from typing import Any

from liftwise.reports.pages import render
from liftwise.reports.site import Links, digest_page
from liftwise.results.digest import Digest, Entry
from liftwise.results.result import JSON_FORMAT

SLACK_MESSAGE, SLACK_SECTION = 12_000, 3000
"""The most characters in a whole message, as JSON, and in one section. Slack may refuse a message past 13,000."""
_BRIEF_LENGTH = 200


def digest_id(digest: Digest) -> str:
    """An id that is the same each time that one digest is sent, so that a receiver can drop a repeat."""
    return sha256(repr(digest).encode()).hexdigest()[:32]


def _render(template: str, digest: Digest, links: Links) -> str:
    """Renders one of the digest's templates, which the project may have replaced with its own."""
    return render(template, links.site.templates, digest=digest, links=links)


def _one_line(text: str) -> str:
    """Replaces line breaks and control characters with single spaces."""
    return " ".join("".join(character if character.isprintable() else " " for character in text).split())


def mail_message(digest: Digest, links: Links, sender: str, to: tuple[str, ...]) -> EmailMessage:
    """Makes the digest's mail, with a plain-text part and an HTML part."""
    message = EmailMessage(SMTP.clone(cte_type="7bit"))
    # The mail library would decode an encoded word in a title, line breaks and all.
    message["Subject"] = _one_line(digest.subject).replace("=?", "= ?")
    message["From"], message["To"], message["Date"] = sender, ", ".join(to), formatdate(usegmt=True)
    message["Message-ID"] = f"<{digest_id(digest)}@{sender.partition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(_render("digest.txt", digest, links))
    message.add_alternative(_render("email.html", digest, links), subtype="html")
    return message


def slack_message(digest: Digest, links: Links) -> dict[str, Any]:
    """Makes the digest's Slack message, in plain-text blocks so that a title cannot format it or mention a channel.

    A digest that is too long has each entry cut to its heading. If that is not enough, the least urgent are left out.
    """
    whole = _slack_blocks(digest, _paragraphs(digest, links), links)
    if _fits_slack(whole):
        return whole
    paragraphs = _paragraphs(replace(digest, entries=tuple(map(_in_brief, digest.entries))), links)
    place = "the digest" if links.digest(digest) else f"reports/site/{digest_page(digest)}"
    ending = f"The rest does not fit here. See {escape(place, quote=False)}."
    kept: list[str] = []
    for paragraph in paragraphs:
        if not _fits_slack(_slack_blocks(digest, [*kept, paragraph, ending], links)):
            break
        kept.append(paragraph)
    if len(kept) < len(paragraphs) and kept and kept[-1].isupper():  # It is a group's heading, with nothing under it.
        kept.pop()
    return _slack_blocks(digest, [*kept, ending], links)


def _in_brief(entry: Entry) -> Entry:
    """The entry with only its verdict's heading and side harms, or without a verdict the start of its text."""
    text = shorten(entry.text, _BRIEF_LENGTH, placeholder=" …")
    if entry.heading and entry.text.startswith(entry.heading) and not entry.errors:
        text = entry.heading
    return replace(entry, text=text, details=()).with_whole_verdict()


def _paragraphs(digest: Digest, links: Links) -> list[str]:
    """The digest's text, escaped for Slack and split at blank lines. Each entry is one paragraph."""
    return escape(_render("digest.txt", digest, links), quote=False).strip().split("\n\n")


def _fits_slack(message: dict[str, Any]) -> bool:
    """Whether a message, as it is sent, is within Slack's limit."""
    return len(json.dumps(message)) <= SLACK_MESSAGE


def _slack_blocks(digest: Digest, paragraphs: list[str], links: Links) -> dict[str, Any]:
    """Packs whole paragraphs into the sections of a message. A paragraph too long for one section is cut short."""
    sections = [""]
    for paragraph in paragraphs:
        if len(sections[-1]) + len(paragraph) + 2 > SLACK_SECTION:
            sections.append("")
        sections[-1] = f"{sections[-1]}\n\n{paragraph}".strip()[:SLACK_SECTION]
    texts: list[dict[str, Any]] = [{"type": "plain_text", "text": text, "emoji": False} for text in sections if text]
    if page := links.digest(digest):
        texts.append({"type": "mrkdwn", "text": f"<{escape(page, quote=False)}|Open the digest>"})
    return {
        "text": escape(_one_line(digest.subject)[:500], quote=False),
        "mrkdwn": False,
        "blocks": [{"type": "section", "text": text} for text in texts],
    }


def webhook_message(digest: Digest, links: Links) -> dict[str, Any]:
    """Makes the JSON document that is posted to a webhook."""
    entries = [entry for entries in digest.groups.values() for entry in entries]
    return {
        "format": JSON_FORMAT,
        "report": digest.report,
        "title": digest.title,
        "as_of": digest.as_of.isoformat().replace("+00:00", "Z"),
        "summary": digest.summary,
        "outage": digest.outage,
        "url": links.digest(digest),
        "text": _render("digest.txt", digest, links),
        "experiments": [asdict(entry) | {"url": links.run(entry.run)} for entry in entries],
    }
