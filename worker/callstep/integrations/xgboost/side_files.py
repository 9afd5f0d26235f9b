"""The files that LightGBM and XGBoost keep beside a file of rows, such as NAME.query."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from callstep.artifacts.file_names import side_file_stems, uncompressed_name
from callstep.errors import InvalidInput
from callstep.integrations.xgboost import text
from callstep.integrations.xgboost.rows import Rows, checked_field, concatenate

# What each holds. `position` is LightGBM's, and XGBoost has no such field.
ROLE_BY_SUFFIX = {
    ".query": "group",
    ".group": "group",
    ".weight": "weight",
    ".init": "base_margin",
    ".base_margin": "base_margin",
    ".position": "position",
}

SideFiles = Mapping[str, Path]
"""The side files of one file of rows, by role."""


def is_side_file(file: Path) -> bool:
    """Return whether a file has a side file's suffix, and starts with numbers alone."""
    if Path(uncompressed_name(file.name)).suffix not in ROLE_BY_SUFFIX:
        return False
    with text.opened(file, errors="replace") as opened:
        return all(map(text.is_number, next(filter(str.strip, opened), "").split()))


def find(name: str, existing: Callable[[str], Path | None]) -> SideFiles:
    """Find the side files of the file `name`. `existing` gives the path of a name that exists."""
    found: dict[str, Path] = {}
    for stem in side_file_stems(name):
        for suffix, role in ROLE_BY_SUFFIX.items():
            if (file := existing(stem + suffix)) is None:
                continue
            if role == "position":
                raise InvalidInput(
                    f"XGBoost cannot use {stem}{suffix}: it takes a row's position from the order "
                    "of its group. Sort the rows by position, and remove that file."
                )
            if not np.array_equal(_numbers(found.setdefault(role, file)), _numbers(file)):
                raise InvalidInput(f"{found[role].name} and {file.name} disagree. Remove one.")
    return found


def attach(parts: Sequence[Rows], files: SideFiles, group_prefix: int | None, where: str) -> Rows:
    """Join the parts of one file, and add what its side files hold and its own columns do not.

    With `group_prefix`, the rows get group ids. It keeps them apart from those of other files.
    """
    rows = concatenate(parts)
    groups = _group_numbers(files["group"], len(rows), where) if "group" in files else None
    if groups is not None and group_prefix is not None:
        rows = attrs.evolve(rows, ids=pd.Series(groups + (group_prefix << 40)))
    elif rows.ids is not None:
        groups = pd.factorize(rows.ids)[0]
    fields = dict(rows.fields)
    for role in files.keys() - {"group", *fields}:
        what = f"{files[role].name}, beside {where},"
        values = checked_field(role, pd.Series(_numbers(files[role])), what)
        fields[role] = _for_each_row(role, values, len(rows), groups, what)
    return attrs.evolve(rows, fields=fields)


def _for_each_row(
    role: str, values: NDArray[np.float32], rows: int, groups: NDArray[np.int64] | None, what: str
) -> NDArray[np.float32]:
    if len(values) == rows:
        return values
    # For ranking, XGBoost's file has a weight for each group, and LightGBM's one for each row.
    if role == "weight" and groups is not None and len(values) == groups.max(initial=-1) + 1:
        return values[groups]
    if role == "base_margin" and len(values) > rows > 0 and len(values) % rows == 0:
        return values.reshape(rows, -1)  # one for each class
    raise InvalidInput(f"{what} has {len(values):,} values for {rows:,} rows.")


def _group_numbers(file: Path, rows: int, where: str) -> NDArray[np.int64]:
    """Number each row's group, from a file of the groups' sizes."""
    sizes = _numbers(file)
    if not ((sizes >= 0) & (sizes == np.floor(sizes))).all():
        raise InvalidInput(f"{file.name} must hold the size of each group, as a whole number.")
    if sizes.sum() != rows:
        raise InvalidInput(
            f"The groups in {file.name} add up to {sizes.sum():,.0f} rows, "
            f"and {where} has {rows:,}."
        )
    return np.repeat(np.arange(len(sizes)), sizes.astype(np.int64))


def _numbers(file: Path) -> NDArray[np.float64]:
    with text.opened(file) as opened:
        words = opened.read().split()
    try:
        return np.array(words, np.float64)
    except ValueError as error:
        raise InvalidInput(f"{file.name} must hold numbers alone: {error}.") from None
