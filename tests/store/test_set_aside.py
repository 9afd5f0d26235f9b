from callstep.engine.events import ReplyReceived, Resend, TimerFired
from callstep.messages import Reply, ReplyStatus


def kept(store):
    return {key: event for page in store.set_aside.events("e") for key, event in page.items()}


def test_a_resend_that_is_kept_during_the_replay_of_another_is_not_lost(store):
    store.set_aside.add("e", "A value is missing.", [Resend("e", "a")], 1)
    replayed = list(kept(store))
    store.set_aside.add("e", "A value is missing.", [Resend("e", "a")], 2)
    store.set_aside.remove_events("e", replayed)
    assert list(kept(store).values()) == [Resend("e", "a")]


def test_an_execution_stays_set_aside_while_any_event_is_kept(store):
    store.set_aside.add("e", "A value is missing.", [TimerFired("e", "a", 0)], 1)
    replayed = list(kept(store))
    store.set_aside.add("e", "A value is missing.", [TimerFired("e", "b", 0)], 1)
    store.set_aside.remove_events("e", replayed)
    assert not store.set_aside.remove("e")
    store.set_aside.remove_events("e", list(kept(store)))
    assert store.set_aside.remove("e")
    assert store.set_aside.get("e") is None


def test_a_write_that_is_repeated_after_the_replay_sets_it_aside_again(store, monkeypatch):
    write = store.backend.write

    def write_twice_around_a_replay(writes):
        monkeypatch.undo()
        write(writes)
        store.set_aside.remove_events("e", list(kept(store)))
        assert store.set_aside.remove("e")
        return write(writes)

    monkeypatch.setattr(store.backend, "write", write_twice_around_a_replay)
    store.set_aside.add("e", "A value is missing.", [TimerFired("e", "a", 0)], 1)
    assert (len(kept(store)), list(store.set_aside.all())) == (1, ["e"])


def test_a_heartbeat_replaces_only_one_that_has_nothing_more_to_say(store):
    def beat(delivery="1", **fields):
        reply = Reply("abcdefghij", ReplyStatus.HEARTBEAT, delivery=delivery, sent_at=1, **fields)
        return ReplyReceived("e", "a", reply)

    wanted = [
        beat(log="one"),
        beat(log="two", log_offset=3),
        beat(deferred=True),
        beat(reference=""),
        beat(returned="No handler fits."),
        beat("2"),
        beat(progress=0.9),
        beat(message="half"),
        beat(),
    ]
    for event in beat(progress=0.1), *wanted:
        store.set_aside.add("e", "A value is missing.", [event], 1)
    assert sorted(kept(store).values(), key=wanted.index) == wanted
