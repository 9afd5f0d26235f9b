"""Puts an exception in users' code into one line that says what went wrong and where."""

import sysconfig
import traceback
from pathlib import Path
from types import TracebackType

from callstep import jsontext
from callstep.errors import CallstepError
from callstep.handlers import secret_masks, tickets
from callstep.phrases import shortened

# Room for the end of a component's log, and far below the limit of a reply.
LONGEST_TEXT = 8000
_LONGEST_TRACEBACK = 96 * 1024  # as JSON, so that a failure fits a queue of 256 KiB
_NOT_THE_USERS = (
    str(Path(__file__).parents[1]),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    "<",
)


def is_users_file(path: str) -> bool:
    """Say whether a file is neither Python's, Callstep's nor an installed package's."""
    return not path.startswith(_NOT_THE_USERS) and "-packages/" not in path


def reason_for(error: BaseException) -> str:
    """Give a step's reason, as in "train.py:12, in fit: KeyError: 'x'"."""
    frames = traceback.walk_tb(error.__traceback__)
    if any(is_users_file(frame.f_code.co_filename) for frame, _ in frames):
        return f"{place_of(error)}: {_what(error)}"
    return described(error)


def traceback_of(error: BaseException, token: str) -> str:
    """Give the traceback with its causes. Only an enormous one loses its middle."""
    lines = traceback.format_exception(type(error), error, _from_the_handler(error.__traceback__))
    whole = text = masked("".join(lines), token)
    kept = _LONGEST_TRACEBACK
    while len(text) > _LONGEST_TRACEBACK or len(jsontext.dumps(text)) > _LONGEST_TRACEBACK:
        kept = min(kept, len(whole)) * 2 // 5
        text = f"{whole[:kept]}\n[{len(whole) - 2 * kept:,} characters left out]\n{whole[-kept:]}"
    return text


def _from_the_handler(whole: TracebackType | None) -> TracebackType | None:
    """Skip the frames that call a handler, unless the exception began in one of them."""
    rest = whole
    while rest and Path(rest.tb_frame.f_code.co_filename).parent == Path(__file__).parent:
        rest = rest.tb_next
    return rest or whole


def described(error: BaseException) -> str:
    """Describe an exception in one line, as in "KeyError: 'x' (train.py:12, in fit)"."""
    return f"{_what(error)} ({place})" if (place := place_of(error)) else _what(error)


def _what(error: BaseException) -> str:
    try:
        message = shortened(str(error).strip(), LONGEST_TEXT)
    except Exception:
        message = ""
    if isinstance(error, BaseExceptionGroup):
        message += ": " + "; ".join(map(described, error.exceptions[:3]))
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def masked(text: str, token: str) -> str:
    """Mask a token, tickets and secrets."""
    return tickets.masked(secret_masks.masked(text), token)


def reportable(text: str | None, token: str) -> str | None:
    """Make a reason or a message fit for a reply: not too long, and with nothing secret."""
    return text and masked(shortened(str(text), LONGEST_TEXT), token)


def place_of(error: BaseException) -> str:
    """Name the last line of the user's code that an exception passed, or else where it began."""
    frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    own = [frame for frame in frames if is_users_file(frame[0].co_filename)]
    # Where Callstep refuses something on purpose, the message says all.
    if not (own or (frames and not isinstance(error, CallstepError))):
        return ""
    code, line = (own or frames)[-1]
    place = f"{Path(code.co_filename).name}:{line}"
    return place if code.co_name == "<module>" else f"{place}, in {code.co_name}"
