"""Writes files whole, and never over a file that liftwise did not make."""

import json
import os
import re
from hashlib import sha256
from pathlib import Path
from secrets import token_hex

from liftwise.errors import DefinitionError, NotOurFile

DOCTYPE = re.compile(r"\A\s*<!doctype[^>]*>", re.IGNORECASE)
_MARK = re.compile(rb"<!-- Made by liftwise\. ?(?P<stamp>.*?) -->")
_MARK_WITHIN = 256
"""The mark lies within this many bytes of a page's start."""
_FIRST_RELEASE_SIGNS = (
    b'img-src data:">\n<link rel="icon" href="data:,">\n<title>',
    b'<footer class="soft">liftwise ',
    b'<th scope="col">Verdict</th><th scope="col">First primary metric</th>',
)
"""The first release put no mark on its pages. It wrote these in each page's head, a readout's foot and the index."""


def marked(page: str, stamp: str) -> str:
    """Adds, after the doctype, the comment by which liftwise knows its pages. `stamp` says what it was made from."""
    return DOCTYPE.sub(lambda doctype: f"{doctype[0]}<!-- Made by liftwise. {stamp} -->", page, count=1)


def write_page(path: Path, page: str, stamp: str = "") -> None:
    """Writes a page in a single step, unless `check_page_path` refuses.

    A user's template may make a page with no doctype, and so no mark. Its hash and stamp go in a hidden file beside it.
    """
    check_page_path(path)
    content = page.encode()
    if not _MARK.search(content[:_MARK_WITHIN]):
        # The present page stays listed, in case the new one is never written.
        stamps = {_hash_of(path.read_bytes()): stamp_of(path)} if path.is_file() else {}
        replace_file(_receipt(path), json.dumps(stamps | {_hash_of(content): stamp}).encode())
    replace_file(path, content)


def remove_page(path: Path) -> None:
    """Deletes a page, if liftwise made it."""
    if stamp_of(path) is not None:
        path.unlink(missing_ok=True)
        _receipt(path).unlink(missing_ok=True)


def stamp_of(path: Path) -> str | None:
    """Reads the stamp of a page that liftwise made. It is None for any other file, and where there is no file."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(_MARK_WITHIN)
        if mark := _MARK.search(start):
            return mark["stamp"].decode(errors="replace")
        page = start + file.read()
    if _receipt(path).is_file():
        stamp: str | None = json.loads(_receipt(path).read_bytes()).get(_hash_of(page))
        return stamp
    return "" if any(sign in page.replace(b"\r\n", b"\n") for sign in _FIRST_RELEASE_SIGNS) else None


def _receipt(path: Path) -> Path:
    """The hidden file that maps the hash of an unmarked page to its stamp."""
    return path.with_name(f".{path.name}.liftwise")


def _hash_of(content: bytes) -> str:
    return sha256(content).hexdigest()


def is_vacant(path: Path) -> bool:
    """Whether writing there can lose nothing: there is no file, or an empty one such as `mktemp` makes."""
    return not path.exists() or (path.is_file() and path.stat().st_size == 0)


def check_page_path(path: Path) -> None:
    """Raises DefinitionError unless a page may be written there: as HTML, and over nothing but an earlier page."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise DefinitionError(f"{path} must end in .html, since a page is written there.")
    if not is_vacant(path) and stamp_of(path) is None:
        raise NotOurFile(path)


def replace_file(path: Path, content: bytes) -> None:
    """Writes a file and replaces the old one in a single step, so a crash or a full disk leaves the old one."""
    path = path.resolve()  # A symbolic link is the user's: it stays, and what it points to is written.
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{token_hex(8)}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
