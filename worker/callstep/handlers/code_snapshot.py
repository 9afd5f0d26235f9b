"""Keeps `callstep handle` and all its children on the code that it loaded at its start.

The user's modules are imported from a copy in memory. Libraries are too large for that, so a child
only checks that their files are still the ones that its parent loaded.
"""

import importlib.util
import linecache
import logging
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

import attrs

from callstep import logs
from callstep.handlers.failures import is_users_file
from callstep.handlers.introspection import distributions, installed_at, state_of


@attrs.define
class CodeSnapshot:
    """An import hook. It records what is imported until `finish`, and then gives the same again."""

    packages: frozenset[str] = frozenset()  # the user's, even if they are installed
    _sources: dict[str, bytes] = attrs.field(factory=dict, repr=False)  # by path
    _paths: dict[str, str] = attrs.field(factory=dict, repr=False)  # by module name
    # Of the loaded files that are not copied.
    _stamps: dict[str, tuple[int, int] | None] = attrs.field(factory=dict, repr=False)
    _folders: tuple[str, ...] = ()  # those of the copied modules
    _finished_at: int | None = None  # in nanoseconds

    @contextmanager
    def in_use(self) -> Iterator[None]:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        try:
            yield
        finally:
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]

    def finish(self) -> None:
        """Call this once the handlers are loaded. It adds the files that a job may yet import."""
        folders = {Path(path).parent for path in self._sources}
        for file in (file for folder in folders for file in _modules_below(folder)):
            with suppress(OSError):
                self._sources.setdefault(str(file), file.read_bytes())
        loaded = (state_of(module).get("__file__") for module in sys.modules.copy().values())
        self._stamps = {
            file: stamp_of(file)
            for file in loaded
            if isinstance(file, str) and Path(file).is_absolute() and file not in self._sources
        }
        self._folders = tuple(f"{folder}{os.sep}" for folder in folders)
        self._finished_at = time.time_ns()

    def changed_library(self) -> str | None:
        """Name a file that is not copied, and is no longer as it was loaded."""
        return next((file for file, stamp in self._stamps.items() if stamp_of(file) != stamp), None)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in self._paths and not Path(self._paths[name]).exists():
            spec = importlib.util.spec_from_file_location(name, self._paths[name])
        else:
            later = sys.meta_path[[*map(id, sys.meta_path)].index(id(self)) + 1 :]
            finders = (finder for finder in later if hasattr(finder, "find_spec"))
            spec = next(filter(None, (it.find_spec(name, path, target) for it in finders)), None)
        return spec and self.pin(spec)

    def pin(self, spec: ModuleSpec) -> ModuleSpec:
        """Have a module load from the copy, if it is one of the user's."""
        if type(spec.loader) is not SourceFileLoader or not (path := spec.origin):
            return spec
        if self._finished_at is None and self._is_users(spec.name, path):
            self._sources.setdefault(path, Path(path).read_bytes())
            self._paths[spec.name] = path
        if path in self._sources:
            spec.loader = _CopyLoader(spec.name, path, self._sources[path])
        elif self._is_newer(spec.name, path):
            text = f"{path} was written after `callstep handle` started, and runs with older code."
            logs.event("handler.newer_file", text, logging.WARNING)
        return spec

    def _is_users(self, name: str, path: str) -> bool:
        if (package := name.partition(".")[0]) in self.packages:
            return package != "callstep"
        return is_users_file(path) and not installed_at(path)

    def _is_newer(self, name: str, path: str) -> bool:
        if not (self._finished_at and path.startswith(self._folders)):
            return False
        return self._is_users(name, path) and Path(path).stat().st_ctime_ns > self._finished_at


def pinned(spec: ModuleSpec) -> ModuleSpec:
    """Apply the snapshot in use, if any, to a module that no finder is asked for."""
    return snapshot.pin(spec) if (snapshot := _in_use()) else spec


def is_source_file(path: Path) -> bool:
    """Say whether a file is on the disk, or in the snapshot in use."""
    return path.is_file() or bool((snapshot := _in_use()) and str(path) in snapshot._sources)


def _in_use() -> CodeSnapshot | None:
    return next((it for it in sys.meta_path if isinstance(it, CodeSnapshot)), None)


class _CopyLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_data(self, path: str) -> bytes:
        return self._source if path == self.path else super().get_data(path)

    def get_code(self, fullname: str | None = None) -> CodeType:
        """Compile the copy. Cached bytecode may be that of another version."""
        code = compile(self._source, self.path, "exec", dont_inherit=True)
        lines = [f"{line}\n" for line in importlib.util.decode_source(self._source).split("\n")]
        # With no time of change, tracebacks do not look at the file again.
        linecache.cache[self.path] = len(self._source), None, lines, self.path
        return code


def _modules_below(folder: Path) -> Iterator[Path]:
    """List the Python files in a folder and in its packages. Other subfolders may be vast."""
    if folder.name in ("site-packages", "dist-packages") or distributions(folder):
        return
    with suppress(OSError):  # As for a subfolder that only another user may read.
        yield from (file for file in folder.glob("*.py") if file.is_file())
        for marker in folder.glob("*/__init__.py"):
            if not marker.parent.is_symlink():
                yield from _modules_below(marker.parent)


def stamp_of(path: str | Path) -> tuple[int, int] | None:
    try:
        found = Path(path).stat()
    except OSError:
        return None
    return found.st_mtime_ns, found.st_size
