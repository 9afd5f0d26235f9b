"""Open a set of rows, in whichever form it was given, without reading more than its columns."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import attrs
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
from dask.delayed import Delayed, delayed

from callstep.artifacts import Artifact
from callstep.artifacts.registry import is_local
from callstep.errors import InvalidInput, NotFound
from callstep.integrations.xgboost import libsvm, listing, side_files, text
from callstep.integrations.xgboost.rows import Columns, Rows, checked, locate
from callstep.integrations.xgboost.side_files import SideFiles
from callstep.phrases import listed

Data: TypeAlias = str | os.PathLike[str] | Artifact | dd.DataFrame | pd.DataFrame
_FileReader: TypeAlias = Callable[[Path, Columns], list[Delayed]]


@attrs.frozen(kw_only=True)
class RowSource:
    """One set. `label`, `group` and `features` are the columns that its format implies.

    `only_here` marks what workers cannot read for themselves: a download, or a frame in memory.
    `dask_frame` marks a Dask frame that the caller made. `label_problem` says why the caller must
    name the label, if that is so.
    """

    title: str
    columns: Sequence[str]
    parts: Callable[[Columns], list[Delayed]]
    label: str = "label"
    label_problem: str | None = None
    group: str | None = None
    features: Sequence[str] = ()
    sparse: bool = False
    only_here: bool = False
    dask_frame: bool = False


_Opened: TypeAlias = tuple[RowSource, _FileReader]


def open_set(name: str, data: Data) -> RowSource:
    if isinstance(data, dd.DataFrame | pd.DataFrame):
        source = _frame(data, f"the {name} set")
        return attrs.evolve(source, dask_frame=isinstance(data, dd.DataFrame))
    artifact = _artifact(data)
    path = artifact.path.absolute()
    title = f"the {name} set ({artifact.uri})"
    if not path.exists():
        raise NotFound(f"There is no file or folder for {title}.")
    manifests = path, path / "metadata.yaml", path / "preprocessed" / "metadata.yaml"
    if any(file.name == "metadata.yaml" and file.exists() for file in manifests):
        raise InvalidInput(f"{artifact.uri} is a GraphBolt dataset. Name its task with `task`.")
    try:
        source = _files(artifact, path, title)
    except (OSError, pa.ArrowInvalid) as error:
        raise InvalidInput(f"Cannot read {title}: {error}") from error
    return attrs.evolve(source, only_here=not is_local(artifact.uri))


def open_task(
    data: Data, task: str | int, type: str | None, validate: bool
) -> dict[str, RowSource]:
    """Open a GraphBolt task's train set and, if asked and it has one, its validation set."""
    from callstep.integrations import graphbolt

    artifact = _artifact(data)
    splits = graphbolt.read_manifest(artifact).task(task).splits
    sources = {}
    for split in ["train", "validation"] if validate and splits["validation"] else ["train"]:
        frame = graphbolt.load_split(artifact, task, split, type=type)
        sources[split] = attrs.evolve(
            _frame(frame, f"the {split} set of task '{task}'"),
            label="labels",
            group="indexes" if "indexes" in frame.columns else None,
            features=graphbolt.feature_columns(frame),
            only_here=not is_local(artifact.uri),
        )
    return sources


def _artifact(data: object) -> Artifact:
    if isinstance(data, Artifact):
        return data
    if isinstance(data, str | os.PathLike) and os.fspath(data):
        return Artifact(data)
    raise InvalidInput(f"Data is a path, an artifact or a frame, not this {type(data).__name__}.")


def _frame(given: dd.DataFrame | pd.DataFrame, title: str) -> RowSource:
    index = given.index.name if given.index.name not in given.columns else None
    present = [str(name) for name in given.columns]

    def parts(columns: Columns) -> list[Delayed]:
        spelt = set(locate(columns.names, everything, title).values())
        frame = given.reset_index() if index is not None and str(index) in spelt else given
        frame = frame[[name for name in frame.columns if str(name) in spelt]]
        partitions = [frame] if isinstance(frame, pd.DataFrame) else frame.to_delayed()
        return [delayed(checked)(partition, columns, title) for partition in partitions]

    everything = present if index is None else [*present, str(index)]
    return RowSource(
        title=title,
        columns=everything,
        features=present,
        parts=parts,
        only_here=isinstance(given, pd.DataFrame),
    )


def _files(artifact: Artifact, path: Path, title: str) -> RowSource:
    files = listing.list_files(artifact, path, title)
    if not files:
        raise InvalidInput(f"There are no rows in {title}.")
    kinds = {listing.format_of(file): str(file.relative_to(path)) for file in files}
    if len(kinds) > 1:
        examples = [f"{name} is {kind}" for kind, name in kinds.items()]
        raise InvalidInput(f"The files of {title} must have one format: {listed(examples)}.")
    # Whoever has a thousand files wants to hear which of them is at fault.
    places = {f: title if f == path else f"{f.relative_to(path)} of {title}" for f in files}
    if "Parquet" in kinds:
        source, read = _parquet(path, places, title)
    else:
        source, read = (_libsvm if "LibSVM" in kinds else _csv)(places, title)
    return _with_side_files(source, read, files, places) if any(files.values()) else source


def _with_side_files(
    source: RowSource, read: _FileReader, files: dict[Path, SideFiles], places: dict[Path, str]
) -> RowSource:
    """Add what side files hold. Sizes of groups become the column `qid`, unless there is one."""
    has_sizes = "group" in next(iter(files.values()))
    adds_group = has_sizes and libsvm.GROUP not in map(str.casefold, source.columns)

    def parts(columns: Columns) -> list[Delayed]:
        grouped = adds_group and (columns.group or "").casefold() == libsvm.GROUP
        own = attrs.evolve(columns, group=None) if grouped else columns
        return [
            delayed(_read)(
                side_files.attach, places[file], pieces, files[file], number if grouped else None
            )
            for number, file in enumerate(files)
            if (pieces := read(file, own))
        ]

    return attrs.evolve(
        source,
        parts=parts,
        columns=[*source.columns, libsvm.GROUP] if adds_group else source.columns,
        group=libsvm.GROUP if has_sizes else source.group,
    )


def _parquet(root: Path, places: dict[Path, str], title: str) -> _Opened:
    # Dask's readers take a name as a pattern, and binary ids as text.
    dataset = pyarrow.dataset.dataset(
        list(map(str, places)), format="parquet", partitioning="hive", partition_base_dir=str(root)
    )
    present = dataset.schema.names
    index = (dataset.schema.pandas_metadata or {}).get("index_columns", [])
    runs = {file: _row_group_runs(file) for file in places}
    keys = {
        Path(fragment.path): pyarrow.dataset.get_partition_keys(fragment.partition_expression)
        for fragment in dataset.get_fragments()
    }

    def read(file: Path, columns: Columns) -> list[Delayed]:
        return [
            delayed(_read)(_parquet_rows, places[file], file, run, keys[file], columns)
            for run in runs[file]
        ]

    features = [name for name in present if name not in index]
    parts = _in_turn(read, places)
    return RowSource(title=title, columns=present, features=features, parts=parts), read


def _row_group_runs(file: Path) -> list[list[int]]:
    """Cut a Parquet file into runs of row groups, each about as large as a block of text."""
    metadata = pyarrow.parquet.read_metadata(file)
    runs: dict[int, list[int]] = {}
    before = 0
    for group in range(metadata.num_row_groups):
        runs.setdefault(before // text.block_bytes(), []).append(group)
        before += metadata.row_group(group).total_byte_size
    return list(runs.values())


def _parquet_rows(
    path: Path, run: list[int], keys: dict[str, Any], columns: Columns, where: str
) -> Rows:
    """`keys` are the columns that a partitioned folder keeps in its names, as in day=3/."""
    with pyarrow.parquet.ParquetFile(path) as file:
        spelt = locate(columns.names, list(dict.fromkeys([*file.schema_arrow.names, *keys])), where)
        stored = list(dict.fromkeys(name for name in spelt.values() if name not in keys))
        frame = file.read_row_groups(run, stored).to_pandas(ignore_metadata=True)
    return checked(frame.assign(**keys), columns, where)


def _csv(places: dict[Path, str], title: str) -> _Opened:
    headers = text.headers(places)

    def read(file: Path, columns: Columns) -> list[Delayed]:
        where = places[file] + headers[file].remark
        return [
            delayed(_read)(text.csv_rows, where, block, headers[file], columns)
            for block in text.blocks(file)
        ]

    head = next(iter(headers.values()))
    # A column with no name is a saved index, or comes of a separator at the end of each line.
    present = [name for name in head.names if name]
    parts = _in_turn(read, places)
    source = RowSource(title=title + head.remark, columns=present, features=present, parts=parts)
    if head.is_absent:
        source = attrs.evolve(source, label=present[0])
    elif text.is_number(head.names[0]) and "label" not in map(str.casefold, present):
        problem = (
            f"The first line of {title} could be a header or a row: {listed(present)}. If it is "
            "the header, name the `label`. If it is a row, add a header."
        )
        source = attrs.evolve(source, label_problem=problem)
    return source, read


def _libsvm(places: dict[Path, str], title: str) -> _Opened:
    def read(file: Path, columns: Columns) -> list[Delayed]:
        return [
            delayed(_read)(libsvm.read_rows, places[file], block, columns)
            for block in text.blocks(file)
        ]

    group = libsvm.GROUP if "qid:" in libsvm.first_row(next(iter(places))) else None
    present = [libsvm.LABEL, *([group] if group else [])]
    parts = _in_turn(read, places)
    return RowSource(title=title, columns=present, group=group, sparse=True, parts=parts), read


def _in_turn(read: _FileReader, files: Iterable[Path]) -> Callable[[Columns], list[Delayed]]:
    return lambda columns: [part for file in files for part in read(file, columns)]


def _read(reader: Callable[..., Rows], where: str, *arguments: object) -> Rows:
    try:
        return reader(*arguments, where)
    except FileNotFoundError as error:
        raise NotFound(
            f"Cannot find {where}. On a cluster, every worker must see it at the same path."
        ) from error
    except (OSError, pa.ArrowInvalid) as error:
        raise InvalidInput(f"Cannot read {where}: {error}") from error
