"""A digest as mail, as a Slack message and as a webhook's JSON."""

from dataclasses import asdict
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate
from hashlib import sha256
from html import escape
from typing import Any

from liftwise.reports.pages import render
from liftwise.reports.site import Links
from liftwise.results.digest import Digest
from liftwise.results.result import JSON_FORMAT

SLACK_BLOCKS, SLACK_SECTION = 50, 3000
"""Slack refuses a message with more blocks, or a section with more characters."""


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


def _slack_sections(text: str) -> list[str]:
    """Packs whole paragraphs into sections that Slack accepts. A paragraph too long for one section is cut short."""
    sections = [""]
    for paragraph in text.strip().split("\n\n"):
        if len(sections[-1]) + len(paragraph) + 2 > SLACK_SECTION:
            sections.append("")
        sections[-1] = f"{sections[-1]}\n\n{paragraph}".strip()[:SLACK_SECTION]
    return [section for section in sections if section]


def slack_message(digest: Digest, links: Links) -> dict[str, Any]:
    """Makes the digest's Slack message, in plain-text blocks so that a title cannot format it or mention a channel."""
    sections = _slack_sections(escape(_render("digest.txt", digest, links), quote=False))
    if len(sections) >= SLACK_BLOCKS:
        sections[SLACK_BLOCKS - 2 :] = ["The rest does not fit here. See the site."]
    texts: list[dict[str, Any]] = [{"type": "plain_text", "text": section, "emoji": False} for section in sections]
    if page := links.digest(digest):
        texts.append({"type": "mrkdwn", "text": f"<{escape(page, quote=False)}|Open the digest>"})
    return {
        "text": escape(_one_line(digest.subject), quote=False),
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
        "url": links.digest(digest),
        "text": _render("digest.txt", digest, links),
        "experiments": [asdict(entry) | {"url": links.run(entry.run)} for entry in entries],
    }
