"""`callstep pool`."""

import click

from callstep.cli import arguments
from callstep.cli.stores import opened
from callstep.cli.terminal import json_option, print_json, print_table, remark, say
from callstep.core.pools import MOST_PLACES, Pools
from callstep.phrases import counted
from callstep.times import spoken, to_iso
from callstep.views.limits import missing_pool_note, pools_in_use


@click.group()
def pool() -> None:
    """Size and list pools. Each attempt of a step with pool="NAME" needs one of its places."""


@pool.command("set")
@click.argument("name")
@click.argument("size", type=click.IntRange(0, MOST_PLACES))
@arguments.store_options
def set_size(name: str, size: int) -> None:
    """Create pool NAME with SIZE places, or resize it. Steps that have a place keep it."""
    with opened(create=True) as committer:
        Pools(committer).set(name, size)
        say(f"Pool '{name}' has {counted(size, 'place')}, in {committer.store.backend.address}.")


@pool.command("list")
@arguments.store_options
@json_option
def list_pools(as_json: bool) -> None:
    """List the pools, and the steps that have their places."""
    with opened() as committer:
        pools, now = pools_in_use(committer), committer.clock()
    if as_json:
        print_json(
            [
                {
                    "pool": name,
                    "exists": not it.is_missing,
                    "size": it.size,
                    "held": it.holding,
                    "waiting": it.waiting,
                    "holders": [{"step": step, "since": to_iso(at)} for step, at in it.holders],
                    "next": it.line,
                }
                for name, it in pools.items()
            ]
        )
    elif pools:
        rows = [["POOL", "SIZE", "HELD", "WAITING", "HELD BY"]]
        for name, it in pools.items():
            holders = (f"{step} ({spoken(max(0, now - since))})" for step, since in it.holders)
            counts = (f"{number:,}" for number in (it.size or 0, it.holding, it.waiting))
            rows.append([name, *counts, ", ".join(holders)])
        print_table(rows)
    else:
        remark("No pools. `callstep pool set NAME SIZE` creates one.")
    for name, it in pools.items():
        if note := missing_pool_note(name, it):
            remark(note)


@pool.command()
@click.argument("name")
@arguments.store_options
def delete(name: str) -> None:
    """Delete pool NAME. Pipelines that use it can then not be started."""
    with opened() as committer:
        Pools(committer).delete(name)
    say(f"Deleted pool '{name}'.")
