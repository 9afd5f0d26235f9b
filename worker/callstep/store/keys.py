"""Every table and index. In Redis, each is one key under "<namespace>:"."""

# Tables: field -> text.
META = "meta"  # "format", "mode", "id" and perhaps "migrating"; any release can read it
PIPELINES = "pipelines"  # name -> pipeline
TOKENS = "tokens"  # token -> "<execution>/<step>"
OUTBOX = "outbox"  # task id -> task
LANES = "lanes"  # lane -> "", for each lane that may hold tasks
DEAD_LETTERS = "dead-letters"  # message id -> dead letter
WORKERS = "workers"  # worker id -> its last report
HANDLER_CODE = "handler-code"  # "<queue>/<handler>/<pipeline>" -> [when it was loaded, its digest]
COUNTERS = "counters"  # name -> number
JOB_ROUTES = "job-routes"  # "routes" -> the workers' job queues, by patterns of instance types
PACKAGE_VERSIONS = "package-versions"  # model package group -> its latest version
PACKAGE_REQUESTS = "package-requests"  # the name of an attempt -> the package that it made
POOLS = "pools"  # name -> its number of places
GRANTS = "grants"  # limit -> a revision that changes with each grant, while the limit has a line
SET_ASIDE = "set-aside"  # execution id -> why it cannot go on
RECEIVERS = "receivers"  # "names" -> those that get notifications; absent until a worker has run
NEW_NOTIFICATIONS = "new-notifications"  # key -> a notification that is in no receiver's lane yet

# Indexes: member -> a moment.
STARTED = "started"  # every execution
ENDED = "ended"  # executions, for retention
WAITING = "waiting"  # "<execution>/<step>" of each open attempt, by its start
DEADLINES = "deadlines"  # the same, by when it times out
TIMERS = "timers"  # "<execution>/<step>", by when it retries or stops waiting
CONTINUATIONS = "continuations"  # executions and ForEach steps that have work left, by since when
DELETING = "deleting"  # executions that have rows and no head, by when those may be removed
DEAD_LETTERS_BY_TIME = "dead-letters-by-time"
CACHE_EXPIRY = "cache-expiry"  # "<pipeline>/<cache key>" of each entry that expires
DELETIONS = "deletions"  # "<pipeline>/<request token>", so that a deletion can be repeated
NEW_NOTIFICATIONS_BY_TIME = "new-notifications-by-time"
RECEIVER_LEASES = "receiver-leases"  # receivers, by when a worker may next send to them
LIMITS = "limits"  # each limit that has a line, by when a worker looks for free places
SCHEDULES = "schedules"  # "<pipeline>/<name>", by when it is next due
SCHEDULE_STATES = "schedule-states"  # "<pipeline>/<name>" of every schedule, by its state
STEP_INDEXES = (WAITING, DEADLINES, TIMERS, CONTINUATIONS)

# Fields of an execution's table, beside "step:<name>".
HEAD = "head"
REVISION = "revision"
STEP = "step:"
ARCHIVE = "archive:"  # "archive:<name>:<page>" -> a step's earlier attempts and history


def execution(execution_id: str) -> str:
    return f"execution:{execution_id}"


def values(execution_id: str) -> str:
    """Table: parameters, pages of items, of the backlog and of logs, and large values."""
    return f"values:{execution_id}"


def parked(execution_id: str) -> str:
    """Table: the events that wait for an execution that is set aside."""
    return f"parked:{execution_id}"


def versions(pipeline: str) -> str:
    """Table: number -> version."""
    return f"versions:{pipeline}"


def definitions(pipeline: str) -> str:
    """Table: digest -> the definition as it was given."""
    return f"definitions:{pipeline}"


def last_runs(pipeline: str) -> str:
    """Table: version number -> the ARN of its latest execution."""
    return f"last-runs:{pipeline}"


def outcomes(pipeline: str) -> str:
    """Table: counts of its executions by final status, its last success and its last duration."""
    return f"outcomes:{pipeline}"


def receiver(name: str) -> str:
    """Table: how the deliveries to a receiver of notifications have gone."""
    return f"receiver:{name}"


def notifications(receiver: str) -> str:
    """Table: key -> a notification that the receiver has not taken yet."""
    return f"notifications:{receiver}"


def notifications_by_time(receiver: str) -> str:
    """Index: those keys, by the time of the change."""
    return f"notifications-by-time:{receiver}"


def notifications_due(receiver: str) -> str:
    """Index: those keys, by when to try them."""
    return f"notifications-due:{receiver}"


def last_successes(pipeline: str) -> str:
    """Table: "<step>" or "draft:<step>" -> "<when its execution started> <last success>"."""
    return f"last-successes:{pipeline}"


def cache(pipeline: str) -> str:
    """Table: "<step>:<digest>" -> cache entry."""
    return f"cache:{pipeline}"


def started(pipeline: str | None = None, status: str | None = None) -> str:
    """Index: executions by start, of one pipeline or status, of both, or all."""
    return f"{STARTED}:{pipeline or ''}:{status or ''}" if pipeline or status else STARTED


def resources(resource: str) -> str:
    """Table: name -> the Describe response of a job, model or package of a local runner."""
    return f"resources:{resource}"


def schedules(pipeline: str) -> str:
    """Table: name -> schedule."""
    return f"schedules:{pipeline}"


def schedule_owners(name: str) -> str:
    """Index: the pipelines that have a schedule of this name."""
    return f"schedule-owners:{name}"


def line(limit: str) -> str:
    """Index: the steps or executions that wait for a place, in order of arrival."""
    return f"line:{limit}"


def holders(limit: str) -> str:
    """Index: the steps or executions that have a place, by since when."""
    return f"holders:{limit}"


def lane(name: str) -> str:
    """Index: task ids, by when a worker may claim them."""
    return f"lane:{name}"


def changed(execution_id: str) -> str:
    """Topic: each commit of an execution."""
    return f"changed:{execution_id}"


def ended(execution_id: str) -> str:
    """Topic: each commit of an execution that has ended."""
    return f"ended:{execution_id}"
