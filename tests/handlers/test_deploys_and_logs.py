import asyncio
import threading

import attrs
import pytest

from callstep.artifacts.message_files import MessageFiles
from callstep.errors import DefinitionError
from callstep.handlers import Handler
from callstep.handlers.router import Router
from callstep.messages import ON_STOP_DELIVERY
from tests.handlers.playing import eventually


def test_a_request_that_nothing_fits_waits_for_another_process(player, serve):
    old = serve(Handler(lambda: None, name="add", queue=player.url))
    asked = [player.ask("new"), player.ask("add", {"extra": 1})]
    beats = [eventually(lambda it=it: player.heartbeats(it))[0] for it in asked]
    assert "No handler answers 'new'" in beats[0].returned
    assert "has no input 'extra'" in beats[1].returned
    old.router = Router(Handler(lambda extra=0: None, name=name) for name in ("add", "new"))
    assert [player.outcome(it).status for it in asked] == ["Succeeded"] * 2


def test_a_request_whose_arguments_are_stored_waits_too(player, serve, tmp_path):
    old = serve(Handler(lambda: None, name="add", queue=player.url))
    digest = MessageFiles(str(tmp_path), "store").put("abcdefghijkl", '{"extra": 1}')
    asked = player.ask("add", message_folder="store", stored_arguments=digest)
    assert "has no input 'extra'" in eventually(lambda: player.replies(asked))[0].returned
    old.router = Router([Handler(lambda extra: {"got": extra}, name="add")])
    assert player.outcome(asked).outputs == {"got": 1}


def test_it_fails_once_that_wait_is_over(player, serve):
    serve(Handler(lambda: None, name="add", queue=player.url), timings={"handler_wait": 1})
    assert player.outcome(player.ask("new")).error == "Callstep.NO_HANDLER"


def test_a_shutdown_says_that_the_request_went_back(player, serve, gate):
    service, asked = serve(gate.handler(player.url)), player.ask("long", heartbeat_seconds=60)
    [first, *_] = eventually(lambda: player.heartbeats(asked))
    service.stop(0)
    [last] = eventually(lambda: [it for it in player.heartbeats(asked) if it.returned])
    assert last.delivery == first.delivery is not None


def test_a_thread_that_ignores_a_stop_is_reported_and_replaced(player, serve, events):
    over = threading.Event()
    hang = Handler(lambda: over.wait() and None, name="hang", queue=player.url)
    quick = Handler(lambda: None, name="quick", queue=player.url)
    serve(hang, quick, concurrency=1, timings={"kill_after": 0.1})
    asked = player.ask("hang")
    player.stop(asked, to=eventually(lambda: player.control_queues(asked))[0])
    assert player.outcome(player.ask("quick")).status == "Succeeded"
    assert (player.outcome(asked).status, len(events("handler.slot_lost"))) == ("Stopped", 1)
    over.set()


@pytest.mark.parametrize("job_logs", [True, False])
def test_each_job_in_this_process_has_its_own_log(player, serve, job_logs):
    async def talk(word: str):
        await asyncio.sleep(0.01)
        print(word)
        raise ValueError

    serve(Handler(talk, queue=player.url), job_logs=job_logs)
    for word, asked in {word: player.ask("talk", {"word": word}) for word in "ab"}.items():
        outcome = player.outcome(asked)
        log = "".join(it.log or "" for it in player.replies(asked))
        assert (log, bool(outcome.traceback)) == (f"{word}\n" if job_logs else "", job_logs)


def test_on_stop_gets_the_inputs_and_the_reference(player, serve):
    cancelled = []

    def launch(size: int, context, mode: str = "fast"):
        context.defer(reference="job-7")

    def cancel(size, mode, reference):
        cancelled.append((size, mode, reference))
        print("cancelled")

    serve(Handler(launch, queue=player.url, on_stop=cancel))
    asked = player.ask("launch", {"size": "3"})
    [beat] = eventually(lambda: [it for it in player.heartbeats(asked) if it.deferred])
    player.stop(attrs.evolve(asked, reference=beat.reference, deadline="2020-01-01T00:00:00Z"))
    assert (player.outcome(asked).status, cancelled) == ("Stopped", [(3, "fast", "job-7")])
    assert player.outcome(asked).delivery.startswith(ON_STOP_DELIVERY)
    player.wait_until_empty()


def test_an_on_stop_that_cannot_be_called_is_refused_at_the_start():
    with pytest.raises(DefinitionError, match=r"needs 'job_id'\. It can take: size, reference"):
        Router([Handler(lambda size: None, name="f", on_stop=lambda job_id: None)])
