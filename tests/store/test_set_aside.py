from callstep.engine.events import Resend, TimerFired


def kept(store):
    return {key: event for page in store.set_aside.events("e") for key, event in page.items()}


def test_a_resend_that_is_kept_during_the_replay_of_another_is_not_lost(store):
    store.set_aside.add("e", "A value is missing.", [Resend("e", "a")], 1)
    replayed = list(kept(store))
    store.set_aside.add("e", "A value is missing.", [Resend("e", "a")], 2)
    store.set_aside.remove_events("e", replayed)
    assert list(kept(store).values()) == [Resend("e", "a")]


def test_a_repeated_write_leaves_no_event_behind_that_nobody_would_replay(store, monkeypatch):
    write, marks = store.backend.write, []

    def write_twice_around_a_replay(writes):
        monkeypatch.undo()
        write(writes)
        marks.append(store.set_aside.get("e"))
        store.set_aside.remove_events("e", list(kept(store)))
        return write(writes)

    monkeypatch.setattr(store.backend, "write", write_twice_around_a_replay)
    store.set_aside.add("e", "A value is missing.", [TimerFired("e", "a", 0)], 1)
    assert store.set_aside.remove("e", marks[0])
    assert kept(store) == {}
