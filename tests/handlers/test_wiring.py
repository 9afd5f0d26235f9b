import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pydantic
import pytest
from pydantic import BaseModel, Field, RootModel, field_validator

from callstep import CacheConfig, CallbackStep, DefinitionError, OneOf, ParameterBoolean, Pipeline
from callstep.artifacts import Artifact
from callstep.handlers import Context, Handler, handler
from callstep.testing import Kit, run_pipeline

QUEUE = "https://sqs.us-east-1.amazonaws.com/123456789012/work"
OUTPUTS = {"model": Artifact, "count": int, "auc": float, "ok": bool, "text": str, "any": dict}
OUT = CallbackStep("fit", QUEUE, outputs=OUTPUTS).out


class Pair(NamedTuple):
    n: int
    model: Artifact


def wire(annotation, value):
    taker = Handler(lambda **_: None, name="use", queue=QUEUE, inputs={"x": annotation})
    return taker.step(inputs={"x": value})


def test_out_is_short_for_the_outputs():
    step = CallbackStep("fit", QUEUE, outputs={"count": int, "a b": str})
    assert step.out.count == step.properties.Outputs["count"]
    assert step.out["a b"] == step.properties.Outputs["a b"]
    assert not hasattr(step.out, "cuont")
    with pytest.raises(DefinitionError, match="Did you mean 'count'"):
        _ = step.out.cuont


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, OUT.model),
        (int | None, OUT.ok),
        (Path, OUT.model),
        (bool, OUT.count),
        (Artifact, OUT.auc),
        (date, OUT.count),
        (list[int], OUT.count),
        (Literal["a"], OUT.count),
        (Pair, OUT.count),
        (float, ParameterBoolean("Flag")),
        (int, OneOf(OUT.count, OUT.model)),
        (list[int], [1, OUT.model]),
        (dict[str, Artifact], {"a": OUT.ok}),
        (Pair, {"n": OUT.model, "model": OUT.model}),
    ],
)
def test_wiring_that_can_never_convert_is_a_definition_error(annotation, value):
    with pytest.raises(DefinitionError, match=r"Step 'use'.* input 'x'.* never converts"):
        wire(annotation, value)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, OUT.auc),
        (int, OUT.text),
        (int, OUT.any),
        (int, OUT.model.metadata["rows"]),
        (str, OUT.model),
        (dict, OUT.model),
        (Any, OUT.model),
        (int | Artifact, OUT.model),
        (Artifact, OUT.text),
        (Literal[1, 2], OUT.count),
        (list[int], OUT.text),
    ],
)
def test_wiring_that_may_convert_is_taken(annotation, value):
    assert wire(annotation, value).inputs == {"x": value}


def test_mypy_knows_the_names_and_types_of_out(tmp_path):
    (tmp_path / "flow.py").write_text(
        "from typing import NamedTuple\n"
        "from callstep.handlers import handler\n"
        "class Counted(NamedTuple):\n    words: int\n"
        "@handler(queue='q')\ndef count() -> Counted: return Counted(1)\n"
        "@handler(queue='q')\nasync def slowly() -> Counted: return Counted(1)\n"
        "reveal_type(count.step().out.words)\n"
        "reveal_type(slowly.step().out.words)\n"
        "count.step().out.wrods\n"
    )
    command = [sys.executable, "-m", "mypy", str(tmp_path / "flow.py")]
    root = Path(__file__).parents[2]
    said = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout
    assert said.replace("builtins.", "").count('Revealed type is "int"') == 2
    assert '"Counted" has no attribute "wrods"' in said
    assert "Found 1 error" in said


class Days(RootModel[list[date]]):
    pass


class Options(BaseModel):
    depth: int = Field(gt=0, alias="maxDepth")
    tags: list[str] = []
    data: Path | None = Field(None, alias="dataFile")

    @field_validator("tags", mode="before")
    @classmethod
    def split(cls, value):
        return value.split(",") if isinstance(value, str) else value


class Trained(BaseModel):
    model: Artifact
    options: Options
    days: Days
    auc: float | None = None


@handler(queue=QUEUE)
def train(options: Options, context: Context) -> Trained:
    (path := context.directory / "model.txt").write_text(f"{options.depth} {options.tags}")
    return Trained(model=Artifact(path), options=options, days=Days([date(2026, 1, 2)]))


@handler(queue=QUEUE, outputs={"text": str})
def describe(trained: Trained) -> dict:
    text = trained.model.path.read_text()
    return {"text": f"{text} {trained.options.depth} {trained.days.root[0].year} {trained.auc}"}


def test_a_pydantic_model_is_an_input_and_a_return_type():
    first = train.step(inputs={"options": {"maxDepth": "3", "tags": "a,b"}})
    whole = {name: first.out[name] for name in Trained.model_fields}
    pipeline = Pipeline("p", steps=[first, describe.step(inputs={"trained": whole})])
    result = run_pipeline(pipeline, handlers=[train, describe])
    assert result["describe"].outputs == {"text": "3 ['a', 'b'] 3 2026 None"}
    assert [it.output_type for it in first.outputs] == ["Artifact", "Json", "Json", "Float"]


def test_a_pydantic_model_validates_its_input():
    with pytest.raises(DefinitionError, match="maxDepth: Input should be greater than 0"):
        train.step(inputs={"options": {"maxDepth": 0}})


def test_the_cache_counts_a_file_in_a_pydantic_model(tmp_path):
    inputs = {"options": {"maxDepth": 1, "dataFile": str(tmp_path / "data.txt")}}
    step = train.step(inputs=inputs, cache_config=CacheConfig(enable_caching=True))
    hits = []
    with Kit([train]) as kit:
        for text in "aab":
            (tmp_path / "data.txt").write_text(text)
            (pipeline := Pipeline("p", steps=[step])).upsert()
            hits.append(kit.result(pipeline.start())["train"].cached)
    assert hits == [False, True, False]


def test_a_model_gives_its_extra_fields_and_keeps_its_excluded_ones_to_itself(run):
    class Tuned(pydantic.BaseModel, extra="allow"):
        source: pydantic.HttpUrl
        password: str = pydantic.Field(exclude=True)

    reply = run(lambda: {"best": Tuned(source="https://a.invalid/b", password="p", depth=6)})
    assert reply.outputs == {"best": {"source": "https://a.invalid/b", "depth": 6}}


def test_pydantic_writes_a_models_values_and_its_serializers_count():
    class Timed(BaseModel):
        took: timedelta
        share: float
        code: Annotated[int, pydantic.PlainSerializer(hex, return_type=str)]
        raw: bytes = b"ok"

        @pydantic.field_serializer("share")
        def as_percent(self, share) -> str:
            return f"{share:.0%}"

    @handler(queue=QUEUE)
    def fit() -> Timed:
        return Timed(took=timedelta(seconds=90), share=0.5, code=255)

    result = run_pipeline(Pipeline("p", steps=[fit.step()]), handlers=[fit])
    assert result["fit"].outputs == {"took": "PT1M30S", "share": "50%", "code": "0xff", "raw": "ok"}


class Tag(BaseModel, frozen=True):
    name: str


class Holder(BaseModel):
    it: Any


def test_a_models_sets_are_sorted_and_its_arrays_converted(run):
    letters = list("abcdefgh")
    tags = Holder(it={Tag(name=letter) for letter in letters})
    reply = run(lambda: {"a": Holder(it=[set(letters), np.arange(2)]), "b": tags})
    assert reply.outputs["a"] == {"it": [letters, [0, 1]]}
    assert [tag["name"] for tag in reply.outputs["b"]["it"]] == letters


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda context: float("nan"), "is nan"),
        (lambda context: context.directory / "model", "about to be removed"),
        (lambda context: object(), "is of type object"),
        (lambda context: b"\xff", "cannot be written as JSON"),
    ],
)
def test_a_model_hides_no_output_that_is_wrong(run, make, message):
    reply = run(lambda context: Holder(it=[make(context)]))
    assert (reply.error, message in reply.reason) == ("Callstep.BAD_OUTPUT", True)
