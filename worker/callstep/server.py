"""The one web application: SageMaker's API on `POST /`, the scheduler's, and the pages."""

import logging

from flask import Flask, Response, request

from callstep import logs, web
from callstep.api.access import Access
from callstep.api.endpoint import Endpoint, error_response, is_for_scheduler
from callstep.api.guard import guarded
from callstep.api.shapes import operations
from callstep.core.committer import Committer
from callstep.errors import CallstepError, Unreachable
from callstep.views.unread_queues import IsRead

_FOR_PROGRAMS = ("pages.healthz", "pages.metrics")


def create_app(
    committer: Committer, access: Access | None = None, is_read: IsRead | None = None
) -> Flask:
    access = access or Access()
    app = Flask("callstep", static_folder=None)
    endpoint = Endpoint(committer, access)
    app.add_url_rule("/", "api", lambda: endpoint.answer(request), methods=["POST"])
    app.before_request(lambda: endpoint.answer(request) if is_for_scheduler(request) else None)
    web.install(app, committer, access, is_read)
    if access.keys is None:
        app.wsgi_app = guarded(app.wsgi_app, access.allowed_hosts)  # type: ignore[method-assign,assignment]
    return app


def prepare(app: Flask, committer: Committer) -> None:
    """Make ready a server whose store has not been checked yet.

    One that is down does not keep the server from starting: all is a 503 until it has been checked.
    """
    operations()
    outage = logs.Outage("the store", "store")

    def check_first() -> Response | None:
        try:
            if outage.ongoing and request.endpoint != "pages.asset":
                committer.store.check()
                outage.ended()
        except CallstepError as error:
            if not isinstance(error, Unreachable):
                logs.event("store.refused", str(error), logging.ERROR)
            not_ready = Unreachable("The store is not ready; the server's log says why.")
            is_for_program = request.endpoint in _FOR_PROGRAMS or is_for_scheduler(request)
            if request.blueprint == "pages" and not is_for_program:
                raise not_ready from None  # The pages show it, and reload until it is over.
            return error_response(request, not_ready)
        return None

    try:
        committer.store.check()
    except Unreachable as error:
        outage.began(error)
        app.before_request_funcs[None].insert(0, check_first)  # Also before the scheduler's API.
