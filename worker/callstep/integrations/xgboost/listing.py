"""Find the files of rows in a file or folder, each with its side files."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import attrs

from callstep import artifacts
from callstep.artifacts import Artifact
from callstep.artifacts.occupant import MANIFEST
from callstep.artifacts.registry import StoreError, explained, locate
from callstep.errors import InvalidInput, NotFound
from callstep.integrations.xgboost import libsvm, side_files
from callstep.integrations.xgboost.side_files import SideFiles

# In these, a log says which files and rows are live. Each is a subfolder of the table's folder,
# and the pattern of a name in it.
_TABLE_FORMATS = {
    "Delta Lake": ("_delta_log", ".*"),
    "Hudi": (".hoodie", ".*"),
    "Iceberg": ("metadata", r"(v\d+|\d+-[0-9a-f-]{36})(\.gz)?\.metadata\.json.*"),
    "Paimon": ("snapshot", "snapshot-.*"),
    "Lance": ("_versions", r".*\.manifest"),
}
_PART_OF_A_TABLE = re.compile(r".*=.*|data|bucket-\d+", re.DOTALL)  # the name of such a folder
_UNIQUE_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


def list_files(artifact: Artifact, path: Path, title: str) -> dict[Path, SideFiles]:
    """List the files that have rows. `path` is where the artifact is on this machine."""
    if path.is_file():
        return {path: _beside(artifact)} if _has_rows(path) else {}
    _refuse_table(artifact, path, title)
    # Spark's _SUCCESS and .crc files are among those skipped.
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.is_file()
        and not file.name.endswith(MANIFEST)
        and not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
    ]
    sides = {
        str(file): file for file in files if side_files.is_side_file(file) or _names_another(file)
    }
    found = {
        file: side_files.find(str(file), sides.get)
        for file in files
        if str(file) not in sides and _has_rows(file)
    }
    _check_side_files(found, list(sides.values()), path, title)
    return found


def format_of(file: Path) -> str:
    if _is_parquet(file):
        return "Parquet"
    return "LibSVM" if libsvm.is_row(libsvm.first_row(file)) else "CSV"


def _has_rows(file: Path) -> bool:
    return _is_parquet(file) or bool(libsvm.first_row(file))


def _names_another(file: Path) -> bool:
    return file.suffix in side_files.ROLE_BY_SUFFIX and file.with_suffix("").is_file()


def _is_parquet(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(4) == b"PAR1"


def _beside(artifact: Artifact) -> SideFiles:
    """Find a lone file's side files where it is stored, since a download has only that file."""

    def existing(uri: str) -> Path | None:
        path = attrs.evolve(artifact, uri=uri).path if artifacts.exists(uri) else None
        return path.absolute() if path and path.is_file() else None

    return side_files.find(artifact.uri, existing)


def _check_side_files(
    found: dict[Path, SideFiles], sides: list[Path], root: Path, title: str
) -> None:
    """Refuse a side file that belongs to no file of rows, or that only some of them have."""
    used = {side.with_suffix("") for files in found.values() for side in files.values()}
    for side in sides:
        if side.with_suffix("") not in used and _has_rows(side):
            raise InvalidInput(
                f"{side.relative_to(root)} of {title} belongs to no file of rows. Such a file is "
                "not compressed, and has the whole name of its rows' file: train.svm.query."
            )
    for role, side in {
        role: side for each in found.values() for role, side in each.items()
    }.items():
        if lacking := next((file for file in found if role not in found[file]), None):
            raise InvalidInput(
                f"There is {side.relative_to(root)} in {title}, but no {side.suffix} file for "
                f"{lacking.relative_to(root)}. Give every file one, or none."
            )


def _refuse_table(artifact: Artifact, folder: Path, title: str) -> None:
    """Refuse a folder that is a table, holds one, or is a table's partition or data folder."""
    refusals: list[StoreError] = []
    for name, (log, pattern) in _TABLE_FORMATS.items():
        inside = (file.name for file in folder.rglob(f"{log}/*"))
        is_marked = name == "Hudi" and any(folder.rglob(".hoodie_partition_metadata*"))
        names = chain(inside, _above(artifact.uri, log, refusals))
        if is_marked or any(re.fullmatch(pattern, each) for each in names):
            raise InvalidInput(
                f"The files of {title} belong to a table in {name} format, so they can include "
                "removed rows. Export the table to Parquet, or read it into a frame."
            )
    if refusals and any(map(_may_be_of_a_table, folder.rglob("*"))):
        raise InvalidInput(
            f"The files of {title} may be part of a table such as Delta Lake, and then include "
            f"removed rows. Only a log above them could tell. {refusals[0]} Allow listing the "
            "folders above it, or copy plain Parquet to a folder with another name, such as train/."
        )


def _may_be_of_a_table(file: Path) -> bool:
    """Return whether a file is named as a table's writers name theirs. Plain Spark does so too."""
    return bool(_UNIQUE_ID.search(file.name)) and file.is_file() and _is_parquet(file)


def _above(uri: str, log: str, refusals: list[StoreError]) -> Iterator[str]:
    """List a log's files above a partition where it is stored, since a download lacks them."""
    place = locate(uri)
    while not place.is_root:
        parent, _, name = place.path.rstrip("/").rpartition("/")
        if not _PART_OF_A_TABLE.fullmatch(name):
            break
        place = attrs.evolve(place, path=parent)
        try:
            with suppress(NotFound), explained(f"list {place / log}"):
                yield from (entry.name for entry in place.store.walk((place / log).path))
        except StoreError as error:
            refusals.append(error)
