import json

import pytest
from rich.pretty import pretty_repr

from callstep.engine.records import Attempt, StepRecord
from callstep.jsontext import SpelledFloat
from callstep.store.codec import encode_record


class Label(str):
    def __str__(self):
        return "not its value"


class Count(int):
    pass


@pytest.mark.parametrize(
    "value",
    [{"\ud800": "\udfff"}, 10**400, Label("b"), Count(3), SpelledFloat("1.10")],
    ids=["lone surrogates", "huge", "str subclass", "int subclass", "float subclass"],
)
def test_a_value_is_stored_as_json_would_write_it(value):
    stored = json.loads(encode_record(StepRecord("a", outputs={"x": value})))
    assert stored["outputs"] == json.loads(json.dumps({"x": value}))


@pytest.mark.parametrize("show", [repr, pretty_repr])
def test_a_record_is_shown_without_its_token(show):
    shown = show(StepRecord("a", attempts=[Attempt("aB3dE6gH9k", 1234)]))
    assert ("1234" in shown, "aB3dE6gH9k" in shown) == (True, False)
