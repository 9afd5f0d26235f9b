import pytest

from callstep.engine.job_logs import HEAD_PAGES, PAGE, TAIL_PAGES
from callstep.errors import Damaged, NotFound
from callstep.handlers.job_log import JobLog
from callstep.store import keys
from callstep.store.backend import Write
from callstep.views.job_logs import LogReader
from tests.support.scenes import Scene, call


@pytest.fixture
def scene():
    return Scene(call("a", timeout="PT1H")).start()


def send(scene, *pieces, delivery="1"):
    for offset, text in pieces:
        scene.reply("a", "Heartbeat", delivery=delivery, log=text, log_offset=offset)


def reader(scene, number=1):
    record = scene.operations.read(scene.id, ["a"])[1]["a"]
    return LogReader(scene.worker.committer, scene.id, record, number)


def test_pieces_may_come_twice_out_of_order_and_after_the_end(scene):
    following = reader(scene)
    send(scene, (0, "one\n"), (8, "three\n"), (0, "one\n"))
    assert following.read(wait_at_gaps=True) == "one\n"
    assert scene.advance("PT2H").status == "Failed"
    send(scene, (4, "two\n"))
    assert following.read(wait_at_gaps=True) == "two\nthree\n"


def test_the_store_keeps_the_head_and_the_tail_apart_from_the_step_until_the_deletion(scene):
    send(scene, *((page * PAGE, f"<{page}>".ljust(PAGE, "x")) for page in range(40)))
    text, backend = reader(scene).read(), scene.worker.committer.store.backend
    assert [page for page in range(40) if f"<{page}>" in text] == [*range(4), *range(28, 40)]
    assert f"[{24 * PAGE:,} characters left out]" in text
    assert len(backend.read_table(keys.values(scene.id))) == HEAD_PAGES + TAIL_PAGES + 1
    assert "xxxx" not in str(backend.read_table(keys.execution(scene.id)))
    scene.succeed("a").worker.committer.store.slices.delete(scene.id)
    assert backend.read_table(keys.values(scene.id)) == {}


def test_a_flood_sends_its_head_and_its_tail_and_no_token(scene):
    log = JobLog(token := scene.token("a"))
    for text in ("token ", token[:4], token[4:], " \x1b[2J\n", *["line\n" * 1000] * 200, "end"):
        log.write(text)
    pieces = log.take_rest()
    assert sum(len(text) for _, text in pieces) == 128 * 1024
    send(scene, *pieces)
    text = reader(scene).read()
    assert text.startswith("token <token> \\x1b[2J\nline\n")
    assert (text.count("characters left out"), text[-8:]) == (1, "line\nend")


def test_deliveries_are_told_apart_and_the_traceback_comes_last(scene):
    send(scene, (0, "first"))
    scene.reply("a", "Failed", traceback="Traceback\n")
    send(scene, (0, "second\n"), delivery="2")
    assert reader(scene).read() == "first\n[Another delivery began.]\nsecond\nTraceback\n"
    with pytest.raises(NotFound, match="no attempt 2"):
        reader(scene, 2)


def test_a_call_of_on_stop_is_named_and_is_no_second_delivery(scene):
    scene.reply("a", "Heartbeat", control_queue_url="https://sqs.invalid/1/c", asks_stops=True)
    send(scene, (0, "launched\n"))
    send(scene, (0, "cancelled\n"), delivery="on_stop-2")
    assert reader(scene).read() == "launched\n[Its on_stop function was called.]\ncancelled\n"
    history = scene.operations.read(scene.id, ["a"])[1]["a"].history
    assert [name for _, name, _ in history][-3:] == ["requested", "taken", "on-stop"]


def test_colour_codes_are_left_out_and_other_control_codes_are_spelled(scene):
    send(scene, (0, "\x1b[1;31mloss\x1b[0m 0.3\x1b[m\x1b[2J\n"))
    assert reader(scene).read() == "loss 0.3\\x1b[2J\n"


@pytest.mark.parametrize("text", ["{", "7", "[[1]]", '[["a", "b"]]'])
@pytest.mark.parametrize("choose", [min, max], ids=["index", "page"])
def test_a_damaged_log_is_named_and_does_not_hold_up_the_outcome(scene, choose, text):
    send(scene, (0, "one\n"))
    backend, table = scene.worker.committer.store.backend, keys.values(scene.id)
    backend.write([Write(put=[(table, choose(backend.read_table(table)), text)])])
    with pytest.raises(Damaged, match="log of attempt 1 of step 'a' is damaged"):
        reader(scene).read()
    scene.reply("a", "Succeeded", delivery="1", log="two\n", log_offset=4)
    assert (scene.status, reader(scene).read()) == ("Succeeded", "[4 characters left out]\ntwo\n")


def test_half_of_a_surrogate_pair_is_no_damage(scene):
    send(scene, (0, "a\udc80"), (2, "b"), delivery="\udc80")
    assert reader(scene).read() == "a\\udc80b"
