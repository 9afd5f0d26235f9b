"""One suite that both backends pass."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from callstep.store import open_store
from callstep.store.backend import WAKE, Write


@pytest.fixture
def backend(store):
    return store.backend


@pytest.fixture
def other(store, store_settings):
    """A second connection, as another process would have."""
    second = open_store(store_settings.store_url, store_settings.namespace)
    yield second.backend
    second.close()


def test_fields_come_back_in_the_order_asked_with_none_for_the_absent(backend):
    backend.write([Write(put=[("t", "a", "1"), ("t", "b", ""), ("u", "a", "2")])])
    wanted = [("t", ["b", "x", "a", "a"]), ("none", ["a"]), ("t", []), ("u", ["a"])]
    assert backend.read(wanted) == [["", None, "1", "1"], [None], [], ["2"]]
    assert backend.read_table("t") == {"a": "1", "b": ""}
    assert backend.read([]) == []


@pytest.mark.parametrize(
    "text", ["[]", "9007199254740993", "1.0", "né 🍮", '"\\\n/', "x" * 2**21], ids=len
)
def test_text_is_opaque(backend, text):
    backend.write([Write(put=[("t", "né", text)])])
    assert backend.read([("t", ["né"])]) == [[text]]


def test_write_with_one_unmet_expectation_changes_nothing(backend):
    backend.write([Write(put=[("t", "a", "1")], rank=[("i", "m", 5)])])
    unmet = [
        {"expect": [("t", "a", "1"), ("t", "a", "2")]},
        {"expect": [("t", "a", None)]},
        {"expect": [("t", "b", "")]},
        {"expect_rank": [("i", "m", 6)]},
        {"expect_rank": [("i", "n", 0)]},
        {"expect_empty": ["i"]},
        {"expect_empty": ["t"]},
    ]
    writes = [Write(**each, drop=[("t", "a")], unrank=[("i", "m")]) for each in unmet]
    assert backend.write(writes) == [False] * len(unmet)
    assert (backend.read_table("t"), backend.rank_of("i", "m")) == ({"a": "1"}, 5)

    met = Write(
        expect=[("t", "a", "1"), ("t", "b", None)],
        expect_rank=[("i", "m", 5)],
        expect_empty=["j"],
        put=[("t", "b", "2")],
    )
    assert backend.write([writes[0], met, met]) == [False, True, False]


def test_repeating_a_write_whose_answer_was_lost_makes_it_once(backend):
    def create(mark):
        marker = ("t", "revision", mark)
        expect = [("t", "revision", None)]
        return Write(expect=expect, marker=marker, put=[marker], add=[("counts", "n", 2)])

    assert [backend.write([create(mark)]) for mark in "aab"] == [[True], [True], [False]]
    assert backend.read_table("counts") == {"n": "2"}


def test_removals_come_before_additions(backend):
    backend.write([Write(put=[("t", "a", "1"), ("t", "b", "1")], rank=[("i", "m", 1)])])
    write = Write(erase=["t"], put=[("t", "a", "2")], unrank=[("i", "m")], rank=[("i", "m", 2)])
    backend.write([write])
    assert (backend.read_table("t"), backend.rank_of("i", "m")) == ({"a": "2"}, 2)


def test_rerank_does_not_bring_back_a_member_that_was_removed(backend):
    backend.write([Write(rank=[("i", "kept", 1)])])
    backend.write([Write(rerank=[("i", "kept", 9), ("i", "gone", 9)])])
    assert backend.ranked("i", limit=10) == [("kept", 9)]


def test_put_latest_keeps_the_text_with_the_highest_number_and_the_later_of_a_tie(backend):
    kept = []
    for text in ("999 a", "1800000000001 b", "1800000000000 c", "1800000000001 a"):
        backend.write([Write(put_latest=[("t", "f", text)])])
        kept.append(backend.read_table("t")["f"])
    assert kept == ["999 a", "1800000000001 b", "1800000000001 b", "1800000000001 a"]


def test_members_are_ordered_by_exact_rank_and_then_by_name(backend):
    large = 2**50 + 1
    members = [("z", -large), ("a", 3), ("b", 3), ("c", large - 1), ("B", large)]
    backend.write([Write(rank=[("i", *each) for each in reversed(members)])])
    assert backend.ranked("i", limit=10) == members
    assert backend.ranked("i", 3, large - 1, limit=2, offset=1) == members[2:4]
    assert backend.ranked("i", high=3, limit=2, descending=True) == [("b", 3), ("a", 3)]
    assert backend.ranked("i", limit=0) == []
    assert (backend.count("i"), backend.count("none")) == (5, 0)
    for _, rank in backend.ranked("i", limit=5):
        assert backend.count("i", low=rank) == len(backend.ranked("i", low=rank, limit=5))
        assert backend.count("i", high=rank) == len(backend.ranked("i", high=rank, limit=5))


def test_claim_takes_the_lowest_that_are_due_until_their_lease_ends(backend):
    backend.write([Write(rank=[("i", "late", 11), ("i", "second", 10), ("i", "first", -4)])])
    assert backend.claim("i", 10, 50, 1) == ["first"]
    assert backend.claim("i", 10, 60, 5) == ["second"]
    assert backend.claim("i", 10, 60, 5) == []
    assert backend.claim("i", 50, 99, 5) == ["late", "first"]


def test_racing_claims_never_share_a_member(backend, other):
    backend.write([Write(rank=[("i", str(n), 0) for n in range(200)])])

    def claim_all(each):
        return [member for _ in range(60) for member in each.claim("i", 0, 1, 2)]

    with ThreadPoolExecutor(4) as pool:
        claimed = [m for some in pool.map(claim_all, [backend, other] * 2) for m in some]
    assert sorted(map(int, claimed)) == list(range(200))


def test_racing_guarded_writes_lose_no_update(backend, other):
    def add_one(each):
        while True:
            [[seen]] = each.read([("t", ["n"])])
            write = Write(expect=[("t", "n", seen)], put=[("t", "n", str(int(seen or 0) + 1))])
            if each.write([write])[0]:
                return

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, [backend, other] * 40))
    assert backend.read_table("t") == {"n": "80"}


def test_write_may_be_far_larger_than_a_lua_call(backend):
    fields = [str(n) for n in range(20_000)]
    backend.write([Write(put=[("t", f, f) for f in fields], rank=[("i", f, 0) for f in fields])])
    assert backend.read([("t", fields)]) == [fields]
    assert len(backend.claim("i", 0, 1, 20_000)) == 20_000


def test_write_from_another_connection_wakes_a_waiting_worker(backend, other):
    listener = backend.listen(WAKE)
    assert listener.wait(30)  # for what may have been missed before listening began
    assert not listener.wait(0.05)
    threading.Timer(0.01, other.write, [[Write(put=[("t", "a", "1")], wake=True)]]).start()
    assert listener.wait(30)


def test_a_listener_hears_only_the_writes_of_its_topic_that_are_made(backend):
    listener = backend.listen("mine")
    assert listener.wait(30)
    backend.write([Write(signals=["other"]), Write([("t", "a", "1")], signals=["mine"])])
    assert not listener.wait(0.05)
    backend.write([Write(signals=["mine"])])
    assert listener.wait(30)
    listener.close()


@pytest.mark.parametrize("store_settings", ["redis"], indirect=True)
def test_a_name_that_is_not_valid_unicode_costs_no_other_write(backend):
    writes = [Write(put=[("t", "\ud800", "1")]), Write(put=[("t", "né", "2")])]
    assert backend.write(writes) == [True, True]
    assert backend.read([("t", ["\ud800", "né"])]) == [["1", "2"]]
