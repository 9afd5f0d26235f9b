import logging

from callstep import FailStep, Pipeline, embedded
from callstep.testing import run_pipeline
from tests.support.webhook import statuses, webhook

FAILING = Pipeline("p", steps=[FailStep("no", "Never.")])


def run_embedded(folder):
    with embedded(folder=folder):
        FAILING.upsert()
        FAILING.start()


def test_embedded_mode_delivers_the_last_event_before_it_ends(tmp_path, monkeypatch):
    with webhook() as hook:
        monkeypatch.setenv("CALLSTEP_EVENTS_URL", hook.url)
        monkeypatch.setenv("CALLSTEP_EVENTS_SECRET", "none")
        run_embedded(tmp_path)
        assert statuses(hook.events) == ["Executing", None, "Failed"]


def test_experiments_do_not_alert_the_receivers_of_a_real_store(tmp_path, monkeypatch, caplog):
    with webhook() as hook, caplog.at_level(logging.WARNING):
        monkeypatch.setenv("CALLSTEP_EVENTS_URL", hook.url)
        monkeypatch.setenv("CALLSTEP_EVENTS_SECRET", "none")
        assert len(run_pipeline(FAILING).events) == 3
        monkeypatch.setenv("CALLSTEP_STORE_URL", f"sqlite:///{tmp_path}/real.db")
        run_embedded(tmp_path)
    assert hook.calls == []
    assert "ignores CALLSTEP_EVENTS_URL" in caplog.text
