from datetime import UTC, datetime

import pytest

from callstep import ForEachStep, ParameterString, Pipeline, PipelineSchedule
from callstep.core.executions import Executions, execution_id
from callstep.core.pools import Pools
from callstep.core.schedules import Schedules
from callstep.server import create_app
from callstep.times import DAY, HOUR, from_datetime
from tests.web.scenes import call
from tests.web.visiting import Guest, with_keys

MARKUP = "<script>alert(1)</script>"
ONE = "/pipelines/ranker/schedule?schedule=nightly"
PARAMETERS = [ParameterString("Source", "lake"), ParameterString("Region", "eu")]


def ranker(name="nightly", pool=None, **options):
    schedule = PipelineSchedule(
        name, cron="0 2 * * *", timezone="Europe/Berlin", parameters={"Region": MARKUP}
    )
    steps = [call("train", pool=pool)]
    return Pipeline("ranker", PARAMETERS, steps=steps, schedules=[schedule], **options)


@pytest.fixture(autouse=True)
def at_noon_on_new_years_day(stage):
    stage.now = from_datetime(datetime(2027, 1, 1, 12, tzinfo=UTC))


def due_days(stage):
    return sorted(it.scheduled_time[5:10] for it in stage.committer.store.executions.scan())


def preview(guest, first, last):
    return guest.open(f"/pipelines/ranker/schedule/backfill?first={first}&last={last}")


def start_button(page):
    return page.form("backfill?schedule")


def metrics(guest):
    lines = guest.client.get("/metrics").text.splitlines()
    return dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))


@pytest.mark.parametrize("path", ["/schedules", "/pipelines/ranker", ONE])
def test_a_schedule_shows_its_times_its_last_execution_and_what_it_missed(stage, guest, path):
    stage.store(ranker())
    stage.wait(3 * DAY)
    page = guest.open(path)
    for words in ("cron(0 2 * * *)", "Europe/Berlin", "Active", "2027-01-05 02:00 in 13 h"):
        assert words in page.text
    assert "2 times from 2027-01-02 02:00 to 2027-01-03 02:00" in page.text
    assert "no worker was running" in page.text
    assert page.links(Schedules(stage.committer).get("ranker").last_execution)
    assert MARKUP not in page.html


@pytest.mark.parametrize("path", ["/schedules?search=rank", "/pipelines/ranker?", ONE])
def test_pause_and_resume_return_to_their_page(stage, guest, path):
    stage.store(ranker())
    paused = guest.send(guest.open(path).form("/pause"))
    assert (paused.path, "Paused" in paused.text) == (path, True)
    stage.wait(DAY)
    guest.send(paused.form("/resume"))
    stage.wait(DAY)
    assert due_days(stage) == ["01-03"]


def test_a_schedule_whose_name_is_dots_has_a_page(stage, guest):
    stage.store(ranker(".."))
    [address] = guest.open("/schedules").links("schedule=..")
    assert "Paused" in guest.send(guest.open(address).form("/pause")).text


def test_failing_schedules_come_first_in_a_list_that_is_paged_and_filtered(stage, guest):
    many = [PipelineSchedule(f"s{n:02}", cron="@yearly", enabled=n > 0) for n in range(60)]
    stage.store(Pipeline("many", steps=[call("a")], schedules=many))
    stage.store(ranker(pool="gpu"))
    stage.wait(DAY)

    def names(page):
        return [it["data-key"] for tag, it in page.elements if tag == "tr" and "data-key" in it]

    first = guest.open("/schedules")
    second = guest.open(first.links(rel="next")[0])
    assert names(first) + names(second) == ["ranker/nightly", *(f"many/{it.name}" for it in many)]
    assert (len(names(first)), "pool 'gpu', which does not exist" in first.text) == (50, True)
    assert "All 61 Failing 1 Active 59 Paused 1" in first.text
    assert names(guest.open(first.links("status=paused")[0])) == ["many/s00"]
    assert names(guest.open("/schedules?search=NIGHT")) == ["ranker/nightly"]
    [all_of_one] = guest.open("/pipelines/many").links("/schedules?")
    assert "All 60" in guest.open(all_of_one).text
    assert metrics(guest)['callstep_schedules{state="Active"}'] == "59.0"


def test_a_missed_span_is_shown_first_and_then_backfilled_once(stage, guest):
    stage.store(ranker())
    stage.wait(3 * DAY)
    page = guest.open(guest.open("/schedules").links("/backfill")[0])
    assert "2027-01-02 02:00 2027-01-03 02:00 Region" in page.text
    assert ("Start 2 executions" in page.text, due_days(stage)) == (True, ["01-04"])
    for _ in range(2):
        assert guest.send(start_button(page)).path == "/executions?pipeline=ranker"
    assert due_days(stage) == ["01-02", "01-03", "01-04"]
    assert "It has missed none" in guest.open(ONE).text
    assert "There is nothing to start" in guest.open(page.path).text


def test_a_backfill_starts_only_what_it_showed(stage, guest):
    stage.store(ranker())
    form = start_button(preview(guest, "2027-01-01", "2027-02-01"))
    stage.now += DAY
    guest.send(form)
    assert due_days(stage) == ["01-01"]

    form = start_button(preview(guest, "2026-12-01", "2026-12-01"))
    hourly = [PipelineSchedule("nightly", cron="@hourly")]
    stage.store(Pipeline("ranker", steps=[call("train")], schedules=hourly))
    again = guest.send(form)
    assert ("this list has changed" in again.text, due_days(stage)) == (True, ["01-01"])
    assert "Start 24 executions" in again.text


@pytest.mark.parametrize(
    ("first", "last", "words"),
    [
        (MARKUP, "2027-01-01", "is not a date"),
        ("2026-12-02", "2026-12-01", "after its end"),
        ("1980-01-01", "2027-01-01", "more than 10,000"),
    ],
)
def test_a_bad_span_shows_the_form_again_with_the_input(stage, guest, first, last, words):
    stage.store(ranker())
    page = preview(guest, first, last)
    assert (page.status, words in page.text, MARKUP in page.html) == (400, True, False)
    assert page.form("backfill")[1] == {"schedule": "nightly", "first": first, "last": last}


def test_a_backfill_that_is_refused_says_why(stage, guest):
    stage.store(ranker(pool="gpu"))
    page = guest.send(start_button(preview(guest, "2026-12-01", "2026-12-02")))
    assert (page.status, "pool 'gpu'" in page.text, due_days(stage)) == (400, True, [])


def test_lists_and_an_executions_page_show_its_schedule_time_and_parameters(stage, guest):
    stage.store(ranker())
    stage.wait(14 * HOUR)
    id = Schedules(stage.committer).get("ranker").last_execution
    for path in (f"/executions/{id}", "/executions", "/pipelines/ranker"):
        page = guest.open(path)
        assert "Schedule nightly, due 2027-01-02 02:00 UTC+01:00" in page.text
        assert (ONE in page.links(), MARKUP in page.text, MARKUP in page.html) == (
            True,
            True,
            False,
        )
    assert f"Region={MARKUP}, Source=lake" in page.text


def test_a_queued_execution_says_so_everywhere_and_can_be_stopped(stage, guest):
    pipeline = ranker(max_active_executions=1)
    running, queued = stage.start(pipeline, display_name="first"), stage.start(pipeline)
    stage.wait(1000)
    assert "1 running, 1 queued" in guest.open("/").text
    for path, in_filter in (("/executions", 1), ("/pipelines/ranker", 0)):
        assert f"{queued} Source=lake, Region=eu" in (text := guest.open(path).text)
        assert text.count("Queued") == 1 + in_filter
    assert metrics(guest)["callstep_executions_queued"] == "1.0"

    page = guest.open(f"/executions/{queued}")
    assert "Queued for 1 s" in page.text
    assert "Queued, as the pipeline runs 1 execution at a time. Running: first." in page.text
    assert (page.links(running), "Executing" in page.text) == ([f"/executions/{running}"], False)
    assert "stopped while it was queued" in guest.send(page.form("/stop")).text
    assert metrics(guest)["callstep_executions_queued"] == "0.0"


def test_queued_executions_are_listed_alone_with_the_next_first(stage, guest):
    pipeline = ranker(max_active_executions=1)
    _, *queued = (stage.start(pipeline) for _ in range(53))
    first = guest.open("/executions?status=Queued&pipeline=ranker")
    second = guest.open(first.links(rel="next")[0])
    assert "52 executions in line" in first.text
    shown = first.links("/executions/") + second.links("/executions/")
    assert shown == [f"/executions/{id}" for id in queued]
    for narrower in ("pipeline=other", "until=2026-12-31"):
        assert "No execution matches" in guest.open(f"/executions?status=Queued&{narrower}").text


def test_an_execution_with_none_ahead_says_that_it_waits_for_a_worker(stage, guest):
    stage.store(ranker(max_active_executions=1))
    id = Executions(stage.committer).start("ranker").id
    assert "Queued until a worker starts it." in guest.open(f"/executions/{id}").text


def test_a_deleted_pool_that_a_step_needs_is_shown_until_it_is_created_again(stage, guest):
    Pools(stage.committer).set("gpu", 1)
    id = stage.start(ranker(pool="gpu", max_active_executions=1))
    waiter = Executions(stage.committer).start("ranker").id
    Executions(stage.committer).delete(id, force=True)
    Pools(stage.committer).delete("gpu")
    stage.wait(1000)
    for path in ("/pools", f"/executions/{waiter}", f"/executions/{waiter}/steps/train"):
        text = guest.open(path).text
        assert ("no longer exists" in text, "callstep pool set gpu SIZE" in text) == (True, True)
    Pools(stage.committer).set("gpu", 1)
    stage.wait(0)
    assert "no longer exists" not in guest.open("/pools").text
    assert stage.step(waiter, "train").status == "Executing"


def test_a_waiting_step_links_to_the_holders_and_starts_when_its_pool_grows(stage, guest):
    Pools(stage.committer).set("gpu", 1)
    holder, waiter = (stage.start(ranker(pool="gpu")) for _ in range(2))
    holding, waiting = (f"/executions/{id}/steps/train" for id in (holder, waiter))
    for path in (waiting, f"/executions/{waiter}"):
        assert {holding, "/pools#pool-gpu"} <= set(guest.open(path).links())
    pools = guest.open("/pools")
    assert "1 of 1 place held · 1 in line" in pools.text
    assert pools.links("/steps/") == [holding, waiting]

    for size in ("-1", "", MARKUP, "1000001"):
        refusal = guest.send(pools.form("resize"), {"size": size})
        assert (refusal.status, "was not resized" in refusal.text) == (400, True)
        assert MARKUP not in refusal.html
    assert guest.send(("/pools/resize?pool=tpu", pools.form("resize")[1])).status == 404
    guest.send(pools.form("resize"), {"size": "3"})
    stage.wait(0)
    assert stage.step(waiter, "train").status == "Executing"
    seen = metrics(guest)
    figures = [seen[f'callstep_pool_{it}{{pool="gpu"}}'] for it in ("size", "held", "waiting")]
    assert figures == ["3.0", "2.0", "0.0"]


def test_a_foreach_and_its_execution_say_that_its_children_wait_for_a_pool(stage, guest):
    Pools(stage.committer).set("gpu", 12)
    sweep = ForEachStep("sweep", list(range(13)), for_each_body=[call("fit", pool="gpu")])
    id = stage.start(Pipeline("tune", steps=[sweep]))
    paths = (f"/executions/{id}", f"/executions/{id}/steps/sweep")
    for page in map(guest.open, paths):
        assert "A step waits for a place in pool 'gpu', which has 12. Held by" in page.text
        assert "/pools#pool-gpu" in page.links()
    stage.reply(id, "fit-0"), stage.wait(0)
    assert not any("/pools#pool-gpu" in guest.open(path).links() for path in paths)


def backfilled(stage, first, last):
    schedules = Schedules(stage.committer)
    arns = schedules.backfill(schedules.plan_backfill("ranker", None, first, last))
    stage.wait(0)
    return [execution_id(arn) for arn in arns]


def test_a_backfill_is_listed_by_due_time_on_every_page_of_the_list(stage, guest):
    stage.store(ranker())
    newest = [f"/executions/{id}" for id in backfilled(stage, "2026-09-01", "2026-12-31")][::-1]
    pages = [guest.open("/executions")]
    while older := pages[-1].links(rel="next"):
        pages.append(guest.open(older[0]))
    assert [it for page in pages for it in page.links("/executions/")] == newest
    back = guest.open(pages[2].links(rel="prev")[0])
    assert back.links("/executions/") == pages[1].links("/executions/")
    assert guest.open("/pipelines/ranker").links("/executions/") == newest[:8]
    assert guest.open("/executions?id=latest").path.rstrip("?") == newest[0]


def test_the_chart_places_nights_by_due_time_however_many_are_queued(stage, guest):
    stage.store(ranker())
    ended = []
    for first, last in (("2026-12-20", "2026-12-25"), ("2026-12-01", "2026-12-06")):
        ended[:0] = ids = backfilled(stage, first, last)
        for id in ids:
            stage.reply(id, "train"), stage.wait(1000)
    backfilled(stage, "2026-01-01", "2026-06-30")
    page = guest.open("/pipelines/ranker")
    assert page.links(tabindex="-1") == [f"/executions/{id}" for id in ended]
    assert "Succeeded, due 2026-12-01 02:00 UTC+01:00" in page.text
    assert ">2026-12-01 02:00</text>" in page.html  # on the axis, by the schedule's clock


def test_only_an_admins_own_form_changes_a_schedule_or_a_pool(stage):
    Pools(stage.committer).set("gpu", 1), stage.store(ranker())
    app = create_app(stage.committer, with_keys())
    admin, reader = Guest(app), Guest(app)
    admin.sign_in("root"), reader.sign_in("viewer")
    forms = [
        admin.open(ONE).form("/pause"),
        admin.open("/pools").form("resize"),
        start_button(preview(admin, "2026-12-01", "2026-12-02")),
    ]
    for path in ("/schedules", ONE, "/pools", "/pipelines/ranker"):
        page = reader.open(path)
        posting = [it["action"] for _, it in page.elements if it.get("method") == "post"]
        assert (page.status, posting, page.links("backfill")) == (200, ["/sign-out"], [])
    for form in forms:
        assert reader.send(form, page.form("sign-out")[1] | {"size": "5"}).status == 403
        assert admin.send(form, {"csrf": "", "size": "5"}).status == 403
    assert (Schedules(stage.committer).get("ranker").paused, due_days(stage)) == (False, [])
    assert stage.committer.store.limits.pools() == {"gpu": 1}


def test_a_pools_steps_go_by_their_display_names(stage, guest):
    Pools(stage.committer).set("gpu", 1)
    body = [call("fit", pool="gpu", display_name=MARKUP)]
    id = stage.start(Pipeline("tune", steps=[ForEachStep("sweep", [0, 1], for_each_body=body)]))
    for path in ("/pools", f"/executions/{id}/steps/fit-1"):
        page = guest.open(path)
        assert (f"{MARKUP} 0 of tune" in page.text, MARKUP in page.html) == (True, False)
