import pytest

from callstep import Pipeline
from callstep.times import DAY, MINUTE
from callstep.views.trends import RECENT
from tests.web.scenes import call, chain, scored


def descriptions(page):
    return [it["aria-label"] for _, it in page.elements if it.get("class") == "chart"]


def heights(page):
    return [float(it["cy"]) for tag, it in page.elements if tag == "circle"]


def test_a_pipeline_charts_the_durations_and_the_score_of_what_has_ended(stage, guest):
    ids = [stage.scored(*each) for each in ((0.9, MINUTE), (None, 4 * MINUTE), (0.7, 2 * MINUTE))]
    stage.start(scored())
    page = guest.open("/pipelines/scored")
    assert descriptions(page) == [
        "Duration in 3 executions. Latest 2 min, lowest 1 min, highest 4 min.",
        "fit/accuracy in 2 executions. Latest 0.7, lowest 0.7, highest 0.9.",
    ]
    bars = [float(it["height"]) for _, it in page.elements if it.get("class") == "bar"]
    assert [each / bars[0] for each in bars] == pytest.approx([1, 4, 2], rel=0.01)
    assert heights(page)[0] < heights(page)[1]
    assert page.links(tabindex="-1") == [f"/executions/{id}" for id in ids] * 2
    assert "4 min no value" in page.text  # in the table


def test_another_output_can_be_chosen_and_only_recent_executions_count(stage, guest):
    for _ in range(RECENT + 2):
        stage.scored(0.5)
    _, rows = descriptions(guest.open("/pipelines/scored?chart=fit/rows"))
    assert rows.startswith(f"fit/rows in {RECENT} executions. Latest 1,000,")
    assert "fit/accuracy" in descriptions(guest.open("/pipelines/scored?chart=gone/x"))[1]


def test_a_jobs_metric_can_be_charted(stage, guest):
    stage.ran_jobs(0.91), stage.ran_jobs(0.88)
    _, auc = descriptions(guest.open("/pipelines/jobs?chart=train/auc"))
    assert auc == "train/auc in 2 executions. Latest 0.88, lowest 0.88, highest 0.91."


def test_a_pipeline_without_numbers_charts_only_its_durations(stage, guest):
    id = stage.start(chain(1))
    assert descriptions(guest.open("/pipelines/chain")) == []
    stage.reply(id, "s0")
    assert len(descriptions(guest.open("/pipelines/chain"))) == 1


@pytest.mark.parametrize("values", [[0], [5e-324, 0], [-3, -3], [-1e299, 1e299], [1, 1 + 1e-15]])
def test_any_numbers_stay_inside_the_chart(stage, guest, values):
    for value in values:
        stage.scored(value, took=9 * DAY)
    found = heights(guest.open("/pipelines/scored"))
    assert len(found) == len(values)
    assert all(0 < each < 176 for each in found)


def test_a_number_too_large_to_place_leaves_a_gap_and_a_name_stays_text(stage, guest):
    pipeline = Pipeline("p", steps=[call("a", outputs={"n": int})])
    for number in (10**400, 1):
        stage.reply(stage.start(pipeline, display_name="<i>"), "a", outputs={"n": number})
    page = guest.open("/pipelines/p")
    assert (len(heights(page)), "<i>" in page.html) == (1, False)


@pytest.mark.parametrize(("query", "kept"), [("", None), ("?version=1", "1")])
def test_choosing_an_output_fixes_no_version_that_was_not_asked_for(stage, guest, query, kept):
    stage.scored(0.5)
    _, fields = guest.open(f"/pipelines/scored{query}").form("#charts")
    assert fields.get("version") == kept
