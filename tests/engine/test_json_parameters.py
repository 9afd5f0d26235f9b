import pytest

from callstep import (
    ConditionGreaterThan,
    ConditionStep,
    CurrentItem,
    DefinitionError,
    ForEachStep,
    InvalidInput,
    ParameterInteger,
    ParameterJson,
    Pipeline,
)
from callstep.definition.compiler import check_definition
from callstep.definition.values import Get
from tests.support.scenes import Scene, call

CONFIG = ParameterJson("Config", {"lr": 0.1, "layers": (8, 4)})
FIT = call("fit", {"all": CONFIG, "lr": CONFIG["lr"], "last": CONFIG["layers"][-1]})


def test_paths_lead_into_the_default():
    arguments = Scene(FIT, parameters=[CONFIG]).start()["fit"].arguments
    assert arguments == {"all": {"lr": 0.1, "layers": [8, 4]}, "lr": 0.1, "last": 4}


@pytest.mark.parametrize("given", [{"lr": 2, "layers": [1]}, '{"lr": 2, "layers": [1]}'])
def test_a_start_gives_a_value_or_its_text_and_a_rerun_inherits_it(given):
    scene = Scene(FIT, parameters=[CONFIG]).start({"Config": given})
    expected = {"all": {"lr": 2, "layers": [1]}, "lr": 2, "last": 1}
    assert scene["fit"].arguments == expected
    assert scene.finish().select("fit")["fit"].arguments == expected


def test_it_gives_a_loop_its_items_and_a_condition_its_number():
    items = ParameterJson("Items", [])
    loop = ForEachStep("each", items, None, [call("fit", {"depth": CurrentItem().depth})])
    deep = ConditionStep("deep", conditions=[ConditionGreaterThan(items[0].depth, 2)])
    scene = Scene(loop, deep, parameters=[items]).start({"Items": [{"depth": 3}, {"depth": 1}]})
    assert (scene["fit-1"].arguments, scene["deep"].outputs) == ({"depth": 1}, {"Outcome": True})
    assert scene.start()["each"].status == "Succeeded"


def test_a_path_that_leads_nowhere_fails_its_reader():
    scene = Scene(FIT, parameters=[CONFIG]).start({"Config": {"lrate": 1}})
    assert "There is no .lr in parameter 'Config'" in scene["fit"].reason


def test_what_looks_like_an_expression_is_data():
    data = ParameterJson("Data", {"Get": "Execution.PipelineName"})
    scene = Scene(call("use", {"x": data}), parameters=[data]).start()
    assert scene["use"].arguments == {"x": {"Get": "Execution.PipelineName"}}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("{lr: 1}", "not valid JSON"),
        ("7", "must be a list or an object"),
        ("null", "must be a list or an object"),
        ("[NaN]", "must be of type Json"),
        ([{1, 2}], "must be of type Json"),
        (None, "has no default"),
    ],
)
def test_a_wrong_value_is_refused_at_the_start(given, words):
    with pytest.raises(InvalidInput, match=f"Parameter 'Config' .*{words}"):
        Scene(FIT, parameters=[ParameterJson("Config")]).start({"Config": given})


@pytest.mark.parametrize("default", ["[1]", 7, [float("nan")], [ParameterInteger("N")]])
def test_a_wrong_default_is_refused_in_the_definition(default):
    with pytest.raises(DefinitionError, match="Parameter 'Config' has a wrong value"):
        Scene(FIT, parameters=[ParameterJson("Config", default)])


def test_a_path_into_another_type_is_refused_in_the_definition():
    with pytest.raises(DefinitionError, match="into parameter 'N', which is Integer"):
        Scene(call("use", {"x": Get("Parameters.N[0]")}), parameters=[ParameterInteger("N")])


def test_it_survives_json_and_is_an_extension():
    text = Pipeline("p", [CONFIG], steps=[FIT]).definition()
    assert Pipeline.from_definition("p", text).definition() == text
    with pytest.raises(DefinitionError, match="uses the parameter type Json"):
        check_definition("p", text, aws=True)
