"""Imports the user's modules again when their files change, for `callstep dev`."""

import linecache
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from callstep import logs
from callstep.errors import CallstepError
from callstep.handlers.code_snapshot import stamp_of
from callstep.handlers.failures import is_users_file


class Reloader:
    """Make it before the first import. It polls, since it knows the few files that matter."""

    def __init__(self) -> None:
        self._not_the_users = set(sys.modules)
        self._stamps: dict[Path, tuple[int, int] | None] = {}
        self._is_broken = False

    def check(self, load: Callable[[], None]) -> None:
        """Call `load` with the user's modules forgotten, if a file of theirs has changed."""
        if changed := self._changed():
            self._reload(load, changed)
            self._changed()  # The import may have read files that are new to us.

    def _changed(self) -> list[Path]:
        paths = {*self._stamps, *self._modules().values()}
        if self._is_broken:  # The fault may be in a file that has never been imported.
            paths.update(*(folder.glob("*.py") for folder in {it.parent for it in paths}))
        before, self._stamps = self._stamps, {path: stamp_of(path) for path in paths}
        # While the code is broken, a file that appears may be the one that was missing.
        return [
            path
            for path, stamp in self._stamps.items()
            if before.get(path, None if self._is_broken else stamp) != stamp
        ]

    def _reload(self, load: Callable[[], None], changed: list[Path]) -> None:
        for path in changed:  # Python misses an edit in the same second that keeps the size.
            with suppress(OSError):
                Path(cache_from_source(str(path))).unlink()
        linecache.checkcache()
        old = {name: sys.modules.pop(name) for name in self._modules()}
        try:
            load()
        except CallstepError as error:
            for name in self._modules():
                del sys.modules[name]
            sys.modules.update(old)
            self._is_broken = True
            logs.event("handler.reload_failed", f"The old code stays. {error}", logging.ERROR)
        else:
            self._is_broken = False
            logs.event("handler.reloaded", f"Reloaded the handlers, as {changed[0].name} changed.")

    def _modules(self) -> dict[str, Path]:
        # Not getattr, which would make a lazy module load.
        files = {
            name: object.__getattribute__(module, "__dict__").get("__file__")
            for name, module in sys.modules.copy().items()
            if name not in self._not_the_users and issubclass(type(module), type(sys))
        }
        return {
            name: Path(file)
            for name, file in files.items()
            if isinstance(file, str) and file.endswith(".py") and is_users_file(file)
        }
