"""The demo shop: its definitions, and its simulated warehouse."""

import shutil
from pathlib import Path

import duckdb
import pyarrow as pa

from liftwise.definitions.catalog import yaml_files
from liftwise.demo.questions import simulate_questions
from liftwise.demo.simulation import simulate
from liftwise.errors import DefinitionError

_SETTINGS_FIRST_LINE = "# The demo shop"


def _definitions_folder() -> Path:
    """The folder of the demo's YAML: beside this file in a wheel, and the repository's root in a checkout."""
    packed = Path(__file__).parent / "shop"
    return packed if packed.is_dir() else Path(__file__).parents[3]


def _is_demo(folder: Path) -> bool:
    """Whether the folder's liftwise.yaml is the demo's own."""
    settings = folder / "liftwise.yaml"
    return settings.is_file() and settings.read_bytes().startswith(_SETTINGS_FIRST_LINE.encode())


def demo_folder(here: Path) -> Path:
    """Chooses where the demo goes: `here` if that is empty or already the demo, and else a folder inside it."""
    is_empty = all(path.name.startswith(".") for path in here.glob("*"))
    return here if is_empty or _is_demo(here) else here / "liftwise-demo"


def write_demo(folder: Path) -> None:
    """Copies the demo's YAML into a folder, keeping any that is already there, and simulates its warehouse."""
    existing = [*folder.glob("liftwise.y*ml"), *yaml_files(folder / "experiments"), *folder.glob("warehouse/*")]
    if existing and not _is_demo(folder):
        raise DefinitionError(f"{folder} already holds a project. Give the demo a folder of its existing.")
    origin = _definitions_folder()
    shared = [path for part in ("experiments", "warehouse", "reports") for path in yaml_files(origin / part)]
    for path in [origin / "liftwise.yaml", *shared]:
        if not (copy := folder / path.relative_to(origin)).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    partial = folder / "warehouse" / "shop.duckdb.partial"
    partial.unlink(missing_ok=True)
    with duckdb.connect(partial) as database:
        database.execute("SET enable_progress_bar = false")
        for name, columns in (simulate().tables | simulate_questions()).items():
            database.from_arrow(pa.table(columns)).create(name)
    partial.replace(partial.with_suffix(""))
