"""Loads a user's module, and finds the handlers in it."""

import importlib
import importlib.util
import logging
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from callstep import logs
from callstep.errors import CallstepError, DefinitionError, Fault, InvalidInput, NotFound
from callstep.handlers.code_snapshot import is_source_file, pinned
from callstep.handlers.failures import described, place_of
from callstep.handlers.handler import AnyHandler, Handler


def load_module(text: str) -> ModuleType:
    """Import a dotted name or a file, once. It can import from its own and the working folder."""
    is_path = _is_path(text)
    if is_path and not is_source_file(Path(text).expanduser()):
        raise NotFound(f"There is no file {text}.")
    if not is_path and not all(part.replace("-", "_").isidentifier() for part in text.split(".")):
        raise InvalidInput(f"'{text}' is neither a module's name nor the path of a .py file.")
    _make_importable(Path.cwd())
    importlib.invalidate_caches()
    try:
        if is_path:
            return _load_file(Path(text).expanduser().resolve())
        return importlib.import_module(text)
    except DefinitionError as error:
        place = place_of(error)
        raise DefinitionError(
            Fault(fault.message, fault.path or place) for fault in error.faults
        ) from error
    except SyntaxError as error:
        place = f"{error.filename}:{error.lineno}"
        raise CallstepError(f"Cannot load {text}. SyntaxError: {error.msg} ({place})") from error
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{text}.".startswith(f"{error.name}."):
            raise NotFound(
                f"There is no module '{text}' in {Path.cwd()} or on Python's path."
            ) from None
        raise CallstepError(f"Cannot load {text}. {described(error)}") from error


def handlers_in(module: ModuleType) -> list[AnyHandler]:
    """List the handlers that a module defines or imports, also those in a list, tuple or dict."""
    found: list[object] = []
    for value in vars(module).values():
        if type(value) in (list, tuple, dict):
            found += value.values() if isinstance(value, dict) else value
        else:
            found.append(value)
    return list(dict.fromkeys(value for value in found if isinstance(value, Handler)))


def required_handlers(module: ModuleType, text: str) -> list[AnyHandler]:
    """List a module's handlers, or raise NotFound. `text` is what the user called the module."""
    if not (found := handlers_in(module)):
        raise NotFound(f"{text} has no handlers. Decorate a function with @handler(queue=URL).")
    return found


def load_handlers_with_logging(modules: Iterable[str]) -> list[AnyHandler]:
    """Load the handlers of modules, and give their loggers our level. Libraries stay at WARNING."""
    handlers = []
    for text in modules:
        module = load_module(text)
        if not (theirs := logging.getLogger(module.__name__.partition(".")[0])).level:
            theirs.setLevel(logs.log.level)
        handlers += required_handlers(module, text)
    return handlers


def without_links(text: str) -> str:
    """Name a module's file by its real path, since a deploy may point a link elsewhere."""
    return str(Path(text).expanduser().resolve()) if _is_path(text) else text


def _is_path(text: str) -> bool:
    return text.lower().endswith(".py") or "/" in text or "\\" in text


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _load_file(path: Path) -> ModuleType:
    """Load a file under the name that `import` would give it, so that it never loads twice."""
    _make_importable(path.parent)
    folder, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while is_source_file(folder / "__init__.py") and folder.name.isidentifier():
        folder, parts = folder.parent, [folder.name, *parts]
    name = ".".join(parts)
    if folder != path.parent:
        _make_importable(folder)
    if _origin(name) == path:
        return importlib.import_module(name)
    # Another module has that name, as when the file is called queue.py.
    name = "_callstep_" + "".join(part if part.isalnum() else "_" for part in str(path))
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        spec = spec and pinned(spec)
        if spec is None or spec.loader is None:
            raise InvalidInput("It is not a .py file.")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _origin(name: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(name)
    except (ModuleNotFoundError, ValueError):
        return None
    return Path(spec.origin).resolve() if spec and spec.origin else None
