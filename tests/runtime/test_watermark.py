from callstep.runtime.watermark import ReadProgress, watermark
from callstep.store.workers import WorkerReport


def other(reported_at, drained_at, queue="replies", **fields):
    return WorkerReport(
        id="other",
        host="h",
        pid=1,
        started_at=0,
        reported_at=reported_at,
        drained_at=drained_at,
        reply_queue_url=queue,
        **fields,
    )


def test_empty_poll_shows_the_queue_read_up_to_its_beginning():
    progress = ReadProgress()
    progress.polled(began=5000, now=6000, oldest=None)
    assert progress.read_to == 5000


def test_one_fresh_batch_amid_a_backlog_proves_nothing():
    progress = ReadProgress()
    for now, oldest in [(90_000, 89_990), (91_000, 400), (92_000, 91_990)]:
        progress.polled(now - 10, now, oldest)
    assert progress.read_to <= 400


def test_queue_that_is_never_empty_still_counts_as_read_while_its_replies_are_fresh():
    progress = ReadProgress()
    for now in range(90_000, 100_001, 100):
        progress.polled(now - 10, now, now - 50)
    assert 95_000 < progress.read_to < 100_000


def test_emptiness_proves_nothing_while_lost_replies_are_hidden():
    progress = ReadProgress()
    progress.lost(now=10_000)
    progress.polled(14_000, 15_000, None)
    assert progress.read_to == 0
    progress.polled(18_001, 19_000, None)
    progress.hear_from([])
    assert progress.read_to == 18_001


def test_dropped_batch_takes_back_what_an_empty_poll_had_shown():
    progress = ReadProgress()
    progress.polled(9000, 10_000, None)
    progress.lost(now=10_000, oldest=8000)
    assert progress.read_to == 8000


def test_stray_errors_delay_timeouts_and_do_not_prevent_them():
    progress = ReadProgress()
    for now in range(1000, 100_000, 2000):
        progress.lost(now)
        progress.polled(now + 500, now + 1500, None)
        progress.hear_from([])
    assert 88_000 < progress.read_to < 92_000


def test_a_deep_backlog_is_watched_as_long_as_it_is_old():
    progress = ReadProgress()
    for now in range(100_000, 150_000, 1000):
        progress.polled(now - 10, now, now - 60_000)
    assert progress.read_to == 0
    progress.polled(159_990, 160_000, 100_000)
    assert progress.read_to == 40_000


def test_timeouts_wait_for_the_worker_that_is_furthest_behind():
    others = [other(19_500, 12_000), other(19_500, 0, queue=None)]
    assert watermark(19_000, others) == 12_000


def test_dead_worker_holds_timeouts_back_only_until_its_replies_have_been_read():
    dead = [other(reported_at=10_000, drained_at=9000)]
    assert watermark(15_000, dead) == 9000
    assert watermark(19_000, dead) == 19_000


def test_a_reply_that_two_workers_die_with_still_holds_timeouts_back():
    dead = [
        other(reported_at=10_000, drained_at=9000),
        other(reported_at=15_000, drained_at=14_000),
    ]
    assert watermark(20_000, dead) == 9000
    assert watermark(24_000, dead) == 24_000


def test_a_worker_that_has_lost_the_queue_holds_nothing_back_for_long():
    cut_off = [other(reported_at=60_000, drained_at=9000, cut_off_at=10_000)]
    assert (watermark(15_000, cut_off), watermark(59_000, cut_off)) == (9000, 59_000)


def test_lost_replies_count_until_a_worker_that_may_have_taken_them_is_heard_or_has_let_go():
    def read_to(*polls):
        progress = ReadProgress()
        progress.lost(now=10_000)
        for began, others_report in polls:
            progress.polled(began, began + 1000, None)
            progress.hear_from([other(reported_at=others_report, drained_at=14_000)])
        return progress.read_to

    assert read_to((19_000, 15_000), (22_000, 15_000)) == 0
    assert read_to((19_000, 15_000), (20_000, 19_500)) == 20_000
    assert read_to((19_000, 15_000), (24_000, 15_000), (25_000, 15_000)) == 25_000


def test_replies_that_were_given_up_may_be_in_a_later_receive_whose_answer_is_lost():
    progress = ReadProgress()
    progress.polled(9000, 10_000, None)
    progress.lost(now=10_000, oldest=8000)
    progress.polled(14_000, 15_000, None)
    progress.lost(now=17_000)
    progress.polled(19_000, 20_000, None)
    progress.hear_from([])
    assert progress.read_to == 8000


def test_stray_errors_after_a_dropped_batch_do_not_prevent_timeouts():
    progress = ReadProgress()
    progress.lost(now=500, oldest=0)
    for now in range(1000, 100_000, 2000):
        progress.lost(now)
        progress.polled(now + 500, now + 1500, None)
        progress.hear_from([])
    assert 88_000 < progress.read_to < 92_000


def test_a_dropped_batch_counts_through_an_outage_of_any_length():
    progress = ReadProgress()
    progress.polled(9000, 10_000, None)
    for now in range(10_000, 600_001, 1000):
        progress.lost(now, *([8000] if now == 10_000 else []))
    progress.polled(601_000, 602_000, None)
    progress.hear_from([])
    assert progress.read_to == 8000
