"""Text files, read in blocks of whole lines, and the rows of those that are CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, pairwise
from pathlib import Path

import attrs
import dask
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from fsspec.utils import read_block

from callstep.artifacts.file_names import COMPRESSED
from callstep.errors import InvalidInput
from callstep.integrations.xgboost.rows import Columns, Rows, checked, locate
from callstep.phrases import quoted, shortened

_SEPARATORS = ",;\t|"
_BLANK = _SEPARATORS + ' "\r\n'
_REMARK = re.compile(r"\s*#(\s|$)|sep=.$")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
_NULLS = pyarrow.csv.ConvertOptions().null_values


@attrs.frozen
class Block:
    """The lines that start in a range of a file's bytes. A compressed file is one block."""

    path: Path
    start: int = 0
    size: int | None = None

    def lines(self, errors: str = "strict") -> list[str]:
        with _readable(self.path), pa.input_stream(self.path) as file:
            data = read_block(file, self.start, self.size, b"\n") if self.size else file.read()
            return list(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", errors))


@attrs.frozen
class Header:
    names: list[str]  # of the columns
    separator: str  # between cells
    lines: int  # how many come before the first row
    is_absent: bool = False  # if so, the names are the columns' positions
    comment: str = ""  # the line with the names, if it begins with #

    @property
    def remark(self) -> str:
        """Explain the columns' names in an error, where they may be a surprise."""
        if self.is_absent:
            return " (it has no header, so its columns are numbered)"
        return self.comment and (
            f" (its comment line {quoted(self.comment)} has as many cells as a row, and so is "
            "taken for the header; remove it if it is none)"
        )

    @property
    def is_numbered(self) -> bool:
        return self.names == _numbered(len(self.names))


def block_bytes() -> int:
    return int(dask.config.get("callstep.partition-bytes", 64 << 20))


def blocks(path: Path) -> list[Block]:
    if path.suffix in COMPRESSED:
        return [Block(path)]
    size = block_bytes()
    return [Block(path, start, size) for start in range(0, path.stat().st_size, size)]


@contextmanager
def opened(path: Path, errors: str = "strict") -> Iterator[io.TextIOWrapper]:
    """Open a text file, which may be compressed."""
    with _readable(path), io.TextIOWrapper(pa.input_stream(path), "utf-8-sig", errors) as file:
        yield file


def has_cells(line: str) -> bool:
    return bool(line.strip(_BLANK))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def headers(paths: Iterable[Path]) -> dict[Path, Header]:
    """Read the headers of a set's files. The columns of a file with none are named 0, 1, 2, ..."""
    found = {path: _first_cells(path) for path in paths}
    # That is also the header which pandas writes for columns with no names.
    if all(head.is_numbered for head in found.values()):
        return found
    return {
        path: Header(_numbered(len(head.names)), head.separator, head.lines - 1, is_absent=True)
        if _is_a_row(head.names)
        else head
        for path, head in found.items()
    }


def _first_cells(path: Path) -> Header:
    """Split the first line that is neither blank nor a comment."""
    number, line, before = 0, "", ""
    with opened(path) as file:
        filled = (numbered for numbered in enumerate(file, 1) if has_cells(numbered[1]))
        for (number, line), (_, following) in pairwise(chain(filled, [(0, "")])):  # noqa: B007
            if not _is_comment(line, following):
                break
            before = line
    separator = _separator(line)
    names = _cells(line, separator)
    if sum(map(bool, names)) < 2 and not (len(names) > 1 and _is_a_row(names)):
        raise InvalidInput(
            f"{path} starts with {quoted(line.strip())}, which is neither a LibSVM row nor a CSV "
            "header or row. A header comes first, with commas, semicolons, tabs or | between its "
            "names."
        )
    # NumPy writes the header as a comment.
    commented = _cells(before.lstrip("# "), separator)
    is_named = all(commented) and not _is_a_row(commented or ["0"])  # A row may be commented out.
    if _is_a_row(names) and len(commented) == len(names) and is_named:
        return Header(commented, separator, number - 1, comment=before.strip())
    return Header(names, separator, number, comment=line.strip() * line.lstrip().startswith("#"))


def _is_comment(line: str, following: str) -> bool:
    """Return whether a line is a comment. `#id,label` is not, if the next has as many cells."""
    if _REMARK.match(line) or not line.lstrip().startswith("#"):
        return bool(_REMARK.match(line))
    separator = _separator(line)
    count = len(_cells(line, separator))
    return count < 2 or (bool(following) and count != len(_cells(following, separator)))


def _separator(line: str) -> str:
    return max(_SEPARATORS, key=lambda each: len(_cells(line, each)))


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _is_a_row(cells: list[str]) -> bool:
    """Return whether cells are numbers or missing values, with a number for a label first."""
    return is_number(cells[0]) and all(is_number(cell) or cell in _NULLS for cell in cells)


def _numbered(count: int) -> list[str]:
    return [str(number) for number in range(count)]


def csv_rows(block: Block, head: Header, columns: Columns, where: str) -> Rows:
    spelt = locate(columns.names, head.names, where)
    wanted = list(dict.fromkeys(spelt.values()))
    skipped = 0 if block.start else head.lines
    data = "".join(line for line in block.lines()[skipped:] if has_cells(line)).encode()
    # Ids stay text: 007 is not 7, and a long one would not survive as a float.
    group = None if columns.group is None else spelt[columns.group]
    try:
        frame = pyarrow.csv.read_csv(
            pa.BufferReader(data or b"\n"),
            pyarrow.csv.ReadOptions(column_names=head.names),
            pyarrow.csv.ParseOptions(delimiter=head.separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                include_columns=wanted, column_types={} if group is None else {group: pa.string()}
            ),
        ).to_pandas()
    except pa.ArrowInvalid as error:
        raise InvalidInput(f"Cannot read {where}: {shortened(str(error), 200)}") from None
    for name in wanted:
        if pd.api.types.infer_dtype(frame[name]) == "string":
            cells = frame[name].str.strip().replace("", None)
            frame[name] = cells if name == group else _numbers_if_all_are(cells)
    return checked(frame, columns, where)


def _numbers_if_all_are(cells: pd.Series) -> pd.Series:
    """Arrow leaves a column as text for a mere blank or padded cell."""
    cells = cells.mask(cells.isin(_NULLS))
    try:
        return pd.to_numeric(cells)
    except ValueError:
        return cells


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not Parquet, nor CSV or LibSVM saved as UTF-8.") from None
