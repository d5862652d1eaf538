"""A project's folder of YAML files, and how an experiment is put together from them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from liftwise.definitions.documents import Document, locate, overlay, parse, placed, read_document
from liftwise.definitions.models import Experiment, Settings, Shared
from liftwise.definitions.suggestions import suggest
from liftwise.definitions.validation import validate
from liftwise.errors import DefinitionError

SUFFIXES = (".yaml", ".yml")
_MERGED = ("exclude", "waive", "policies", "sources", "metrics")


@dataclass(frozen=True)
class Definition:
    """An experiment that stands alone: defaults, overrides and the shared entries it uses are merged in."""

    name: str
    experiment: Experiment
    file: str
    document: Document
    shared_metrics: tuple[str, ...] = ()


def yaml_files(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
    return sorted(path for path in found if not any(part[0] == "." for part in path.relative_to(folder).parts))


def named_files(root: Path, folder: str) -> dict[str, Path]:
    """By stem."""
    found: dict[str, Path] = {}
    for path in yaml_files(root / folder):
        if found.setdefault(path.stem, path) != path:
            both = " and ".join(str(each.relative_to(root)) for each in (found[path.stem], path))
            raise DefinitionError(f"{both} would both be named '{path.stem}'. Rename one.")
    return found


class Catalog:
    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise DefinitionError(f"There is no folder {root}. Give a project's root, or run 'liftwise init'.")
        self.root = root.resolve()

    @cached_property
    def _settings_document(self) -> Document:
        paths = [self.root / f"liftwise{suffix}" for suffix in SUFFIXES]
        return next((read_document(path, self.root) for path in paths if path.exists()), {})

    @cached_property
    def settings(self) -> Settings:
        return validate(Settings, self._settings_document, "liftwise.yaml")

    @cached_property
    def shared(self) -> Document:
        """The entries of `warehouse/`, not yet validated: a broken one only stops those who use it."""
        merged: Document = {"sources": {}, "metrics": {}}
        for path in yaml_files(self.root / "warehouse"):
            for section, entries in read_document(path, self.root).items():
                if section not in merged or not isinstance(entries, dict | None):
                    validate(Shared, {section: entries}, path.name)
                for name, entry in (entries or {}).items():
                    if name in merged[section]:
                        first = locate(merged[section], [name], "")
                        raise DefinitionError(f"{name.place}: '{name}' is also defined at {first}. Keep one.")
                    merged[section][name] = entry
        return merged

    @cached_property
    def experiments(self) -> dict[str, Path]:
        return named_files(self.root, "experiments")

    def path_of(self, name: str | Path) -> Path:
        if str(name) in self.experiments:
            return self.experiments[str(name)]
        for path in (self.root / name, Path(name)):
            if path.suffix and path.is_file():
                return path.resolve()
        advice = "Nor is there such a file." if Path(name).suffix else suggest(str(name), self.experiments)
        raise DefinitionError(f"There is no experiment '{name}' in {self.root / 'experiments'}. {advice}")

    def define(self, name: str | Path, overrides: Mapping[str, Any] | None = None) -> Definition:
        """A file of data in place of YAML is the assignment of an experiment that `overrides` define."""
        path = self.path_of(name)
        shown = str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)
        defaults = {"timezone": self.settings.timezone} | (self._settings_document.get("defaults") or {})
        if path.suffix.lower() in SUFFIXES:
            own, shown = read_document(path, self.root), f"{shown}:1"
        elif "primary" in (overrides or {}):
            own = {"assignment": {"file": shown}}
        else:
            raise DefinitionError(
                f"Say which columns of {shown} to compare, as in --set variant=COLUMN --set primary=COLUMN."
            )
        return define(name_of(path), merge(defaults, own), overrides or {}, shown, self.shared)


def name_of(path: Path) -> str:
    """A file of data keeps its suffix, so that its runs are never taken for an experiment's."""
    return path.stem if path.suffix.lower() in SUFFIXES or not path.suffix else path.name.replace(".", "_")


def define(
    name: str, document: Document, overrides: Mapping[str, Any], file: str, shared: Document | None = None
) -> Definition:
    shared = shared or {"sources": {}, "metrics": {}}
    own = {section: _entries(document, section) for section in shared}
    document = merge(shared, document)
    for key, value in overrides.items():
        document = _override(document, key, value)
    for key in [key for key in document if key in ("assignment", "population") and isinstance(document[key], dict)]:
        document = merge(document, {"sources": {key: document[key]}, key: str(key)})
    for section, entries in shared.items():
        own[section] |= {k: v for k, v in _entries(document, section).items() if entries.get(k) is not v}
    document = _without_unused(document, own)
    return Definition(name, validate(Experiment, document, file), file, document, tuple(shared["metrics"]))


def merge(base: Document, top: Document) -> Document:
    merged = overlay(base, top)
    for key in _MERGED:
        if isinstance(base.get(key), dict) and isinstance(top.get(key), dict | None):
            merged[key] = overlay(base[key], top.get(key) or {})
    return merged


def parse_setting(setting: str) -> tuple[str, Any]:
    """Reads the command line's KEY=VALUE. Only lists, mappings and null are YAML; SQL stays as typed."""
    key, equals, value = (part.strip() for part in setting.partition("="))
    if not key or not equals:
        raise DefinitionError(f"--set {setting}: expected KEY=VALUE, as in --set alpha=0.1.")
    structured = value[:1] in ("[", "{") or value in ("", "null", "~")
    return key, parse(value, f"--set {key}") if structured else value


def _override(document: Document, dotted: str, value: Any) -> Document:
    key, _, rest = dotted.partition(".")
    top: Document = {placed(key, "override"): value}
    if not rest:
        return overlay(document, top) if value is None and key != "metrics" else merge(document, top)
    inner = document.get(key) or {}
    if key == "assignment" and isinstance(inner, str):
        return _override(document, f"sources.{inner}.{rest}", value)
    if not isinstance(inner, dict):
        raise DefinitionError(f"override: '{key}' has no parts, so '{dotted}' cannot be set. Set '{key}' whole.")
    # These mappings' keys are labels, which may hold dots themselves.
    flat = key in ("split", "guardrails", "pool", "exclude", "waive", "policies", "columns")
    changed = overlay(inner, {placed(rest, "override"): value}) if flat else _override(inner, rest, value)
    return {**document, key: changed}


def _entries(document: Document, section: str) -> Document:
    entries = document.get(section)
    return dict(entries) if isinstance(entries, dict) else {}


def _without_unused(document: Document, own: dict[str, Document]) -> Document:
    """Drops the shared sources and metrics that nothing in the experiment mentions."""
    prose = ("title", "hypothesis", "notes", "owner", "tags")
    waiting = [own, *(value for key, value in document.items() if key not in (*own, *prose))]
    while waiting:
        for word in words_in(waiting.pop()):
            for section, kept in own.items():
                if word not in kept and word in (entries := _entries(document, section)):
                    kept[word] = entries[word]
                    waiting.append(kept[word])
    return document | {
        section: {name: entry for name, entry in document[section].items() if name in kept}
        for section, kept in own.items()
        if isinstance(document.get(section), dict)
    }


def words_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from (value, value.partition(".")[0], *re.findall(r"(\w+)\"?\.", value))
    elif isinstance(value, Mapping):
        yield from words_in([*value, *value.values()])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from words_in(item)
