"""The nightly system on a virtual clock, with its real handlers and data. Run it with `pytest`."""

import hmac
import json
from contextlib import chdir, contextmanager
from datetime import date, timedelta
from types import SimpleNamespace

import numpy as np
import pytest
import weather
from nightly import ALERTS, IN_SERVICE, QUEUE, alert, compare, deploy, fit, load, pipeline

from callstep import Client
from callstep.artifacts import Artifact
from callstep.handlers import Context, handler
from callstep.testing import Kit

KEY = "a-key-for-tests"
PLACES = 2
DAYS = [date(2015, 1, 1) + timedelta(days=n) for n in range(365)]
HOLIDAY = [day for day in DAYS if day.month == 9]  # Nobody signs off.
OUTAGE = date(2015, 10, 14)  # The weather archive is out of reach.


@contextmanager
def installed(folder, now, fit=fit):
    handlers = [load, fit, compare, deploy, alert]
    secrets = {"env:MODEL_SIGNING_KEY": KEY}
    with chdir(folder), Kit(handlers, now=now, secrets=secrets, artifact_root=folder) as kit:
        Client().set_pool("training", PLACES)
        pipeline.upsert()
        yield kit


def in_service():
    return json.loads(IN_SERVICE.read_text())["model"] if IN_SERVICE.exists() else None


def newest():
    return Client().executions("nightly", limit=1)[0]


def sign_off(kit, execution):
    Client().succeed(kit.token(execution, "sign-off"))
    kit.drain()


def unreachable(day):
    raise ConnectionError("The archive does not answer.")


@pytest.fixture(scope="module")
def year(tmp_path_factory):
    """All of 2015. Each morning, someone looks at the night's execution and signs off if asked."""
    nights, at_once = {}, []

    @handler(queue=QUEUE, name="fit")
    def counted_fit(history: Artifact, day: date, settings: dict, context: Context) -> dict:
        steps = Client().execution(context.execution_arn).list_steps()
        running = [step["StepName"] for step in steps if step["StepStatus"] == "Executing"]
        at_once.append(sum(name.startswith("fit-") for name in running))
        return fit(history, day, settings)._asdict()

    with installed(tmp_path_factory.mktemp("year"), "2014-12-31T09:00-08:00", counted_fit) as kit:
        for day in DAYS:
            with pytest.MonkeyPatch.context() as patch:
                if day == OUTAGE:
                    patch.setattr(weather, "known_on", unreachable)
                kit.advance("1d")
            execution = newest()
            asked = kit.result(execution).statuses["sign-off"] == "Executing"
            if signed := asked and day not in HOLIDAY:
                sign_off(kit, execution)
            nights[day] = SimpleNamespace(
                execution=execution, asked=asked, signed=signed, serving=in_service()
            )
        for night in nights.values():
            night.result = kit.result(night.execution)
        return SimpleNamespace(
            nights=nights,
            at_once=at_once,
            times=[it.scheduled_time for it in Client().executions("nightly", limit=1000)][::-1],
            alerts=ALERTS.read_text().splitlines(),
            events=kit.events,
        )


def test_each_day_has_one_execution_across_both_clock_changes(year):
    assert [time.date() for time in year.times] == DAYS
    clocks = {time.date().isoformat(): time.strftime("%H:%M%z") for time in year.times}
    assert [clocks[f"2015-03-0{day}"] for day in (7, 8, 9)] == [
        "02:30-0800",
        "03:00-0700",
        "02:30-0700",
    ]
    assert (clocks["2015-10-31"], clocks["2015-11-01"]) == ("02:30-0700", "02:30-0800")


def test_the_trials_fill_the_pool_and_never_exceed_it(year):
    assert len(year.at_once) == 4 * (len(DAYS) - 1)
    assert max(year.at_once) == PLACES


def test_a_trial_with_too_little_history_does_not_fail_its_night(year):
    winter, summer = (year.nights[date(2015, month, 1)].result for month in (1, 6))
    assert "days of history, and there are 1096" in winter["fit-3"].reason
    assert (winter.status, summer["fit-3"].status) == ("Succeeded", "Succeeded")


def test_the_champion_changes_on_sign_off_and_never_otherwise(year):
    champion = None
    for day, night in year.nights.items():
        if day != OUTAGE:
            assert night.result["compare"].arguments["champion"] == champion
        if night.signed:
            champion = night.result["compare"].outputs["challenger"]
            assert champion["trained_through"] == str(day - timedelta(days=29))
        assert night.serving == champion
    assert 1 < sum(night.signed for night in year.nights.values()) < 50


def test_sign_off_is_asked_for_when_the_challenger_wins_on_the_same_held_out_days(year):
    """Both errors are worked out again here, from the file."""
    table = np.genfromtxt(weather.ARCHIVE, delimiter=",", skip_header=1)[:, 1:]

    def error(model, day):
        today = (day - date(2012, 1, 1)).days
        days = range(today - 28, today)
        forecasts = [np.dot([1, *table[n - 1], *table[n - 2]], model["weights"]) for n in days]
        return np.abs(forecasts - table[days, 1]).mean()

    for day in set(DAYS[1:]) - {OUTAGE}:
        step = year.nights[day].result["compare"]
        gain = error(step.arguments["champion"], day) - error(step.outputs["challenger"], day)
        assert year.nights[day].asked == (gain > 0.1)


def test_an_unanswered_sign_off_expires_and_alerts_before_the_next_night(year):
    unanswered = [day for day in HOLIDAY if year.nights[day].asked]
    assert unanswered
    for day in unanswered:
        result = year.nights[day].result
        assert (result.status, result["deploy"].status) == ("Failed", "Blocked")
        assert result.elapsed == timedelta(hours=16)
    alerted = [line.split()[3] for line in year.alerts if "sign-off" in line]
    assert alerted == [str(day) for day in unanswered]


def test_a_night_that_fails_alerts_once_and_no_other_night_fails(year):
    night = year.nights[OUTAGE]
    [line] = (line for line in year.alerts if "sign-off" not in line)
    assert line.startswith(f"The night of {OUTAGE} failed")
    assert night.serving["trained_through"] in line
    assert "The archive does not answer." in line
    assert "The archive does not answer." in night.result.events[-1]["text"]
    failed = [day for day, it in year.nights.items() if it.result.status != "Succeeded"]
    assert failed == [day for day in HOLIDAY if year.nights[day].asked] + [OUTAGE]


def test_a_backfill_runs_missed_nights_on_their_own_data_and_keeps_a_newer_champion(tmp_path):
    with installed(tmp_path, "2015-03-10T09:00-07:00") as kit:
        kit.advance("1d")
        sign_off(kit, newest())
        champion = in_service()

        executions = Client().backfill("nightly", "2015-03-07", "2015-03-11")
        results = [kit.result(execution) for execution in executions]

        assert [result.status for result in results] == ["Succeeded"] * 4
        trained = [it["compare"].outputs["challenger"]["trained_through"] for it in results]
        assert trained == ["2015-02-06", "2015-02-07", "2015-02-08", "2015-02-09"]
        assert all("from a later night" in it["compare"].outputs["summary"] for it in results)
        for outputs in (it["compare"].outputs for it in results):
            assert f"challenger {outputs['error']:.2f} °C" in outputs["summary"]
        assert in_service() == champion
        assert Client().backfill("nightly", "2015-03-07", "2015-03-11") == []


def test_a_retry_of_an_expired_sign_off_cannot_replace_a_newer_champion(tmp_path):
    with installed(tmp_path, "2015-03-10T09:00-07:00") as kit:
        kit.advance("1d")
        expired = newest()
        kit.advance("1d")
        sign_off(kit, newest())
        champion = in_service()

        expired.retry()
        kit.drain()
        sign_off(kit, expired)

        assert "The model in service is newer" in kit.result(expired).reason
        assert in_service() == champion


def test_the_deploy_signs_with_the_secret_which_is_not_stored(tmp_path):
    with installed(tmp_path, "2015-03-10T09:00-07:00") as kit:
        kit.advance("1d")
        sign_off(kit, newest())

        signature = hmac.new(KEY.encode(), json.dumps(in_service()).encode(), "sha256")
        assert json.loads(IN_SERVICE.read_text())["signature"] == signature.hexdigest()
        assert KEY not in repr(kit.result(newest())["deploy"]) + json.dumps(kit.events)
