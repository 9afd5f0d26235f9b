"""Puts events on an EventBridge bus."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from callstep.aws.clients import aws_errors, client, error_for
from callstep.errors import CallstepError


def put_events(bus_arn: str, events: Sequence[dict[str, Any]]) -> list[CallstepError | None]:
    """Put up to ten events, in the form that a rule gets. Give None for each that was taken."""
    entries = [
        {
            "EventBusName": bus_arn,
            "Source": event["source"],
            "DetailType": event["detail-type"],
            "Time": datetime.fromisoformat(event["time"]),
            "Resources": event["resources"],
            "Detail": json.dumps(event["detail"]),
        }
        for event in events
    ]
    with aws_errors(f"bus {bus_arn}"):
        answer = client("events", bus_arn.split(":")[3]).put_events(Entries=entries)
    # EventBridge answers 200 even when some entries failed.
    return [_error(bus_arn, entry) for entry in answer["Entries"]]


def _error(bus_arn: str, entry: dict[str, str]) -> CallstepError | None:
    if not (code := entry.get("ErrorCode")):
        return None
    text = f"AWS answered {code} for bus {bus_arn}: {entry.get('ErrorMessage', '')}"
    return error_for(code, 500 if code.startswith("Internal") else 400, text)
