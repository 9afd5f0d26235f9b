"""Digests that tell whether the file or folder at a URI has changed."""

import hashlib
import json
import os
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import attrs
from cachetools import LRUCache

from callstep.artifacts.file_names import side_file_stems
from callstep.artifacts.occupant import Occupant, files_at
from callstep.artifacts.registry import Location, StoreError, explained, locate
from callstep.artifacts.store import Entry, Readable
from callstep.aws.sources import source_objects
from callstep.definition.paths import JOB_SOURCE, WITH_SIDE_FILES
from callstep.errors import NotFound

_CHUNK = 1 << 20
# A file system's clock can tick as seldom as every 2 seconds. Two writes in one tick look alike.
_SETTLED_NS = 3_000_000_000


@attrs.frozen
class Fingerprint:
    """The state of a file or folder."""

    # Changes when the content of a file, or a name in the folder, changes.
    content: str
    # Equal in two processes only if they see the same stored files, and not copies of them.
    identity: str


class FileHashes:
    """Hashes local files, and remembers the latest `size` hashes. `now` gives nanoseconds."""

    def __init__(self, size: int = 100_000, now: Callable[[], int] = time.time_ns) -> None:
        self._known: LRUCache[tuple[int, ...], str] = LRUCache(size)
        self._lock = threading.Lock()
        self._now = now

    def __len__(self) -> int:
        return len(self._known)

    def hash(self, path: Path) -> tuple[str, os.stat_result]:
        """Return a regular file's hash, and the status that the file had."""
        # Opening a device can have effects, so it is refused first.
        _require_regular(path, path.stat())
        started = self._now()
        # The file may have been replaced by a FIFO since. NFS refreshes the status on opening.
        with open(path, "rb", buffering=0, opener=_open_without_waiting) as file:
            status = os.fstat(file.fileno())
            _require_regular(path, status)
            with self._lock:
                if known := self._known.get(_state(status)):
                    return known, status
            digest = _hash_stream(file)
            if _state(os.fstat(file.fileno())) != _state(status):
                raise StoreError(f"Could not check {path}: it changed while it was being read.")
            # A file that the kernel makes up, as in /proc, has a status that tells nothing.
            if file.tell() == status.st_size and started - status.st_ctime_ns > _SETTLED_NS:
                with self._lock:
                    self._known[_state(status)] = digest
        return digest, status


_HASHES = FileHashes()


def digest_files(uris: list[str]) -> dict[str, str]:
    """Sum up the fingerprints of a step's input files, as "content" and "identity"."""
    found = [attrs.asdict(fingerprint(uri)) for uri in uris if uri]  # "" is metadata alone.
    return {
        part: hashlib.sha256(json.dumps([each[part] for each in found]).encode()).hexdigest()[:32]
        for part in ("content", "identity")
    }


def digest_artifacts(uris: list[str]) -> str:
    """Sum up the content of a step's output artifacts. One may be metadata with no file."""
    contents = []
    for uri in filter(None, uris):
        try:
            contents.append(fingerprint(uri).content)
        except NotFound:
            with explained(f"check {uri}"):
                if not Occupant(locate(uri)).manifest:
                    raise
            contents.append("")
    return _digest(contents)


def fingerprint(uri: str, hashes: FileHashes = _HASHES) -> Fingerprint:
    """Describe the files that are at a URI now, or raise a CallstepError that says why not.

    The manifest beside an artifact is ignored, since a plain upload changes the files and not it.
    """
    if source := JOB_SOURCE.fullmatch(uri):
        content = _digest([(it.name, it.etag) for it in source_objects(source[2], source[1])])
        return Fingerprint(content, content)
    if sides := WITH_SIDE_FILES.fullmatch(uri):
        return _side_files(sides[2], sides[1].split(","), hashes)
    with explained(f"check {uri}"):
        place = locate(uri)
        if place.scheme == "file":
            rows = list(_local_files(Path(place.path), hashes))
            return Fingerprint(_digest([row[:2] for row in rows]), _digest(rows))
        files = files_at(place)
        if not files:
            raise NotFound(f"There is no file or folder at {place}.")
        content = _digest([_stored_file(place, files[name]) for name in sorted(files)])
        return Fingerprint(content, content)


def _side_files(uri: str, suffixes: list[str], hashes: FileHashes) -> Fingerprint:
    """Describe those side files of a lone file that exist. A folder holds its own."""
    with explained(f"check {uri}"):
        place = locate(uri)
        if place.scheme == "file":
            is_file = Path(place.path).is_file()
        else:
            is_file = not place.is_root and not any(place.store.walk(place.path))
    found = {}
    for number, stem in enumerate(side_file_stems(uri) if is_file else ()):
        for suffix in suffixes:
            with suppress(NotFound):
                found[f"{number}{suffix}"] = fingerprint(stem + suffix, hashes)
    return Fingerprint(
        _digest({name: each.content for name, each in found.items()}),
        _digest({name: each.identity for name, each in found.items()}),
    )


def _stored_file(place: Location, entry: Entry) -> tuple[str, int, str]:
    file = place / entry.name
    if entry.refusal:
        raise StoreError(f"Could not check {file}: it {entry.refusal}.")
    if entry.version:
        return entry.name, entry.size, entry.version
    with file.store.open(file.path) as stream:
        return entry.name, entry.size, _hash_stream(stream)


def _local_files(root: Path, hashes: FileHashes) -> Iterator[tuple[str, str, int, int]]:
    """Give the name, content, inode and mtime of everything at and below a path.

    Unlike a store's listing, this follows links and skips nothing, as a handler's own reads would.
    The device number is left out because each host gives a shared mount its own.
    """
    if not root.exists():
        raise NotFound(f"There is no file or folder at {root}.")
    folders: dict[tuple[int, int], str] = {}
    waiting = [root]
    while waiting:
        path = waiting.pop()
        name = str(path.relative_to(root))
        if path.is_dir():
            status = path.stat()
            first_name = folders.setdefault((status.st_dev, status.st_ino), name)
            yield name, f"folder {first_name}", status.st_ino, 0
            if first_name == name:
                waiting += sorted(path.iterdir())
        elif path.is_symlink() and not path.exists():
            yield name, "broken link", 0, 0
        else:
            digest, status = hashes.hash(path)
            yield name, digest, status.st_ino, status.st_mtime_ns


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)


def _require_regular(path: Path, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise StoreError(f"Could not check {path}: it is not a regular file or a folder.")


def _state(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _hash_stream(stream: Readable) -> str:
    digest = hashlib.sha256()
    while chunk := stream.read(_CHUNK):
        digest.update(chunk)
    return digest.hexdigest()


def _digest(rows: object) -> str:
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:32]
