"""The pools, with those who have their places and those who wait, and resizing one."""

from flask import Response, request
from flask.typing import ResponseReturnValue

from callstep.core.pools import MOST_PLACES, Pools
from callstep.engine.limits import LimitKind
from callstep.errors import InvalidInput
from callstep.phrases import quoted
from callstep.views.limits import missing_pool_note, view_limit
from callstep.web.forms import page_of
from callstep.web.site import Routes, committer, go_to, log_action, may_change, may_read, render

routes = Routes()
_MOST_SHOWN = 20  # of a pool's holders, and of its line


@routes.get("/pools", may_read)
def pools() -> Response:
    return _page()


@routes.post("/pools/resize", may_change)
def resize() -> ResponseReturnValue:
    name, typed = request.args.get("pool", ""), request.form.get("size", "").strip()
    try:
        if not (typed.isdecimal() and len(typed) < 16):
            raise InvalidInput(f"Its size must be a whole number from 0, not {quoted(typed)}.")
        Pools(committer()).resize(name, int(typed))
    except InvalidInput as error:
        return _page(f"Pool '{name}' was not resized. {error}")
    log_action("resize", pool=name, size=int(typed))
    return go_to("pools", **{"from": request.args.get("from")})


def _page(problem: str = "") -> Response:
    page = page_of(committer().store.limits.pool_names())
    return render(
        "pools.html",
        400 if problem else 200,
        pools=[view_limit(committer(), LimitKind.POOL.of(it), _MOST_SHOWN) for it in page.items],
        missing_pool_note=missing_pool_note,
        page=page,
        start=page.start or None,
        most=MOST_PLACES,
        problem=problem,
        live=not problem,
    )
