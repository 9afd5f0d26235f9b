"""Callstep beside other orchestrators, and under strain:  python -m tests.benchmarks.orchestration

It needs Linux, redis-server, node, npm, unshare and ip. It installs the rest under .tools/bench,
and then runs in a network of loopback alone. Data goes to the temporary folder (TMPDIR), whose
disk sets the cost of an fsync. A wrong result exits with 1. A missed target is only reported.
"""

import argparse
import os
import signal
import sys
from functools import partial
from pathlib import Path

import attrs

from . import embedded, importing, installing, racing, serving, stressing, waiting
from .machine import describe_machine
from .measuring import say
from .report import Report
from .workloads import FULL, QUICK, WrongResult

# These measure Callstep alone.
PARTS = {
    "second-worker": stressing.second_worker,
    "foreach": partial(stressing.growth, shape="foreach"),
    "long-chain": partial(stressing.growth, shape="chain"),
    "http": serving.http_replies,
    "embedded": embedded.embedded_foreach,
    "import": importing.import_times,
    "waiting": waiting.waiting,
    "schedules": waiting.idle_schedules,
}
WORKLOADS = [*racing.TARGETS, *stressing.TROUBLES, *PARTS]


def names_among(known):
    def names(text):
        if unknown := [name for name in text.split(",") if name not in known]:
            raise argparse.ArgumentTypeError(f"'{unknown[0]}' is none of {', '.join(known)}")
        return text.split(",")

    return {"type": names, "metavar": "NAME,…"}


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def parse_options():
    parser = argparse.ArgumentParser(
        prog=f"python -m {__package__}",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, systems = parser.add_argument, ", ".join(racing.SYSTEMS)
    add("--only", **names_among(racing.SYSTEMS), help=f"run many, fan and chain on: {systems}")
    add("--workload", **names_among(WORKLOADS), help=f"among {', '.join(WORKLOADS)}")
    add("--repeat", metavar="N", type=positive, help="how many runs follow the warm-up")
    add("--waiting", metavar="N", type=positive, help=f"executions; {FULL.waiting:,} by default")
    add("--quick", action="store_true", help="small sizes, for trying it out")
    add("--profile", metavar="FOLDER", type=Path, help="profile Callstep's processes with py-spy")
    add("--confined", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.workload = options.workload or list(racing.TARGETS if options.only else WORKLOADS)
    options.races = [name for name in racing.TARGETS if name in options.workload]
    options.systems = [racing.SYSTEMS[name] for name in options.only or racing.SYSTEMS]
    return options


def install(options):
    installing.fauxqs()
    for system in options.systems if options.races else ():
        system.install()
    if "import" in options.workload:
        installing.python_with("sagemaker")
    if options.profile:
        installing.python_with("py-spy")


def confine():
    """Start again in a network of loopback alone, since Restate looks for updates."""
    unshare = installing.program("unshare", "to make a network of loopback alone")
    as_user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    shell = ["sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"', "sh"]
    again = [sys.executable, "-m", __package__, *sys.argv[1:], "--confined"]
    os.execv(unshare, [unshare, "--net", *as_user, *shell, *again])


def isolate():
    """No setting of the shell's may lead this process or its children to a real service."""
    for name in list(os.environ):
        if name.startswith(
            ("AWS_", "CALLSTEP_", "CELERY_", "DBOS_", "PG", "OTEL_", "RESTATE_")
        ) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    os.environ.update(
        AWS_ACCESS_KEY_ID="bench",
        AWS_SECRET_ACCESS_KEY="bench",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
    )


def plan_for(options):
    plan = QUICK if options.quick else FULL
    return attrs.evolve(
        plan,
        repeats=options.repeat or plan.repeats,
        slow_repeats=options.repeat or plan.slow_repeats,
        waiting=options.waiting or plan.waiting,
        profiles=options.profile and options.profile.absolute(),
    )


def main():
    options = parse_options()
    if not options.confined:
        install(options)
        confine()
    isolate()
    # The children are in groups of their own, so only an orderly exit ends them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    plan, report = plan_for(options), Report(versions=describe_machine())
    if options.quick:
        report.versions["Sizes"] = "quick ones, which the targets are not meant for"
    try:
        if options.races:
            racing.race(report, plan, options.races, options.systems)
        if troubles := [name for name in stressing.TROUBLES if name in options.workload]:
            say(f"Running {', '.join(troubles)}.")
            stressing.troubled_sqs(report, plan, troubles)
        for name in [name for name in PARTS if name in options.workload]:
            say(f"Running {name}.")
            PARTS[name](report, plan)
    except WrongResult as error:
        sys.exit("\n".join([f"Wrong result: {error}", *getattr(error, "__notes__", [])]))
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
    finally:
        say("Done.")
        print(report)


if __name__ == "__main__":
    main()
