"""What a file's name says: whether it is compressed, and how the files beside it are named."""

from pathlib import PurePosixPath

COMPRESSED = frozenset({".bz2", ".gz", ".lz4", ".zst"})


def uncompressed_name(name: str) -> str:
    suffix = PurePosixPath(name).suffix
    return name.removesuffix(suffix) if suffix in COMPRESSED else name


def side_file_stems(name: str) -> list[str]:
    """List what a side file's suffix may follow: train.svm.gz can have train.svm.query."""
    return list(dict.fromkeys([name, uncompressed_name(name)]))
