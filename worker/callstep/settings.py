"""The settings. Each is the variable CALLSTEP_<NAME> and the flag --<name>."""

import json
import os
import re
from contextlib import suppress
from typing import Any, Self

import attrs

from callstep.definition.durations import parse_duration
from callstep.definition.job_routes import ANY_INSTANCE, parse_routes, queue_url
from callstep.errors import InvalidInput
from callstep.phrases import listed, quoted
from callstep.times import MINUTE

_SWITCH = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}


def _switch(text: str) -> bool:
    if text.lower() not in _SWITCH:
        raise InvalidInput(f"{quoted(text)} is none of {listed(_SWITCH)}.")
    return _SWITCH[text.lower()]


def _url_or_none(text: str) -> str | None:
    return None if text.lower() == "none" else text


def _json_object(text: str) -> str:
    # The message does not quote the text, which may hold a password.
    with suppress(ValueError):
        if isinstance(json.loads(text), dict):
            return text
    raise InvalidInput('It must be a JSON object, such as {"global_keyprefix": "shop:"}.')


def _matching(pattern: str, expected: str) -> Any:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise InvalidInput(f"{quoted(text)} is not {expected}.")
        return text

    return parse


def _setting(default: Any, meaning: str, parse: Any = str, secret: bool = False) -> Any:
    return attrs.field(default=default, repr=not secret, metadata={"help": meaning, "parse": parse})


@attrs.frozen(kw_only=True)
class Settings:
    store_url: str | None = _setting(
        None, "sqlite:///PATH, redis://… or rediss://…; without it, embedded mode.", secret=True
    )
    broker_url: str | None = _setting(
        None, "A broker for Celery's remote control; by default none.", secret=True
    )
    reply_queue_url: str | None = _setting(
        None, "The queue that the workers take replies from, or none for HTTP only.", _url_or_none
    )
    job_queue_url: str | None = _setting(
        None, "The queue of SageMaker's job steps, which `callstep jobs` reads.", queue_url
    )
    job_routes: dict[str, str] | None = attrs.field(
        default=None,
        hash=False,
        metadata={"help": "Job queues by instance type, as ml.g*=URL,….", "parse": parse_routes},
    )
    namespace: str = _setting(
        "callstep",
        "The prefix of store and broker keys.",
        _matching(r"[\w.-]+", "made of letters, digits, '.', '-' and '_'"),
    )
    task_broker_url: str | None = _setting(
        None, "The broker of your own Celery app, for CeleryStep.", secret=True
    )
    task_broker_options: str = _setting(
        "{}", "That app's broker_transport_options, as a JSON object.", _json_object, secret=True
    )
    task_backend_url: str | None = _setting(
        None, "That app's result backend, for the exception of a failed task.", secret=True
    )
    account_id: str = _setting(
        "123456789012", "The account in ARNs.", _matching(r"[0-9]{12}", "12 digits")
    )
    artifact_root: str | None = _setting(
        None, "Where artifacts and large messages go, such as s3://…; embedded mode has a default."
    )
    events_url: str | None = _setting(
        None, "Webhooks, SQS queues and EventBridge buses that get events.", secret=True
    )
    events_secret: str | None = _setting(
        None, "The base64 key that signs webhooks, or none.", secret=True
    )
    pages_url: str | None = _setting(
        None,
        "Where people open the pages, for the links in events.",
        _matching(r"https?://[^\s@?#<>|]+", "an http(s) URL with no user, query or fragment"),
    )
    keys_file: str | None = _setting(None, "A TOML file of access keys and their roles.")
    retention: int | None = _setting(
        None, "How long ended executions are kept, such as P30D.", parse_duration
    )
    stop_grace: int = _setting(
        5 * MINUTE, "How long a stop waits for a handler's answer.", parse_duration
    )
    strict_aws: bool = _setting(False, "Refuse what SageMaker would refuse.", _switch)
    log_format: str = _setting("text", "text or json.", _matching("text|json", "text or json"))
    log_level: str = _setting(
        "info",
        "debug, info, warning or error.",
        _matching("(?i)debug|info|warning|error", "debug, info, warning or error"),
    )

    @property
    def job_queues(self) -> dict[str, str]:
        """All job queues by patterns of instance types, in the order in which they are tried."""
        routes = dict(self.job_routes or {})
        if self.job_queue_url:
            routes.setdefault(ANY_INSTANCE, self.job_queue_url)
        return routes

    @property
    def artifact_root_or_local(self) -> str:
        """The root for work that no other host reads, which may default to a local folder."""
        return self.artifact_root or ".callstep/artifacts"

    @classmethod
    def load(cls, **given: str | None) -> Self:
        """Read the environment. A value in `given`, spelled as a user would, wins over it."""
        values = {}
        for field in attrs.fields(cls):
            name = variable(field.name)
            if text := (given.get(field.name) or os.getenv(name, "")).strip():
                try:
                    values[field.name] = field.metadata["parse"](text)
                except InvalidInput as error:
                    raise InvalidInput(f"{name}: {error}") from None
        return cls(**values)


def is_set(setting: str) -> bool:
    """Return whether the environment or a flag gives the setting a value, even "none"."""
    return bool(os.getenv(variable(setting), "").strip())


def variable(setting: str) -> str:
    return f"CALLSTEP_{setting.upper()}"
