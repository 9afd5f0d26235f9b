"""The waits and limits of a handler process. Tests pass in other values."""

import math

import attrs

from callstep.aws.consumer import ConsumerOptions
from callstep.times import SECOND

# The poll is short enough to wait for at a shutdown: SQS hands messages even to an abandoned one.
_CONSUMER = ConsumerOptions(poll_seconds=5, receivers=4, linger=SECOND // 4)


@attrs.frozen(kw_only=True)
class Timings:
    """Spans are in seconds."""

    consumer: ConsumerOptions = _CONSUMER  # how the request queues are read
    short_job: float = 1.0  # a job that ends sooner costs no heartbeat and no control queue
    prefetch: float = 0.25  # quick jobs are taken ahead of a free slot, up to this much work
    reply_linger: float = 0.005  # how long a reply waits for the other jobs of its receive
    child_reply_linger: float = 0.05  # the same, for all jobs that take turns in a child
    # How long a refused reply is tried. Someone may fix a policy, and it may hold a week's work.
    refused_reply: float = 900.0
    most_unsent: int = 100  # with this many replies waiting to leave, no request is taken
    wind_down: float = 3.0  # after the drain: for jobs to clean up, and then for the last calls
    stop_check: float = 1.0  # a request that has waited this long may have been stopped meanwhile
    stop_answer: float = 3.0  # how long its job waits to learn that from a worker
    quick_job: float = 0.1  # a handler whose last job took less does not wait for that
    unanswered_pause: float = 60.0  # nor does any, for this long after no answer came
    control_delay: float = 1.0  # SQS may say that a new queue does not exist for this long
    control_lifetime: float = 3600.0  # of a control queue, which is replaced half-way
    control_idle: float = 300.0  # a control queue is deleted after this long with no long job
    kill_after: float = math.inf  # how long a job may go on once it has been told to stop
    handler_wait: float = 300.0  # how long a request that no handler here fits waits for another
