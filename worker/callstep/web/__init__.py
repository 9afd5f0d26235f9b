"""The pages, /healthz and /metrics."""

from flask import Flask

from callstep.api.access import Access
from callstep.core.committer import Committer
from callstep.views.unread_queues import IsRead
from callstep.web import (
    answers,
    backlog,
    execution_list,
    executions,
    login,
    monitoring,
    pipelines,
    pools,
    schedules,
    steps,
)
from callstep.web.site import Site, assemble

_MODULES = (
    pipelines,
    execution_list,
    executions,
    steps,
    answers,
    schedules,
    pools,
    backlog,
    login,
    monitoring,
)


def install(app: Flask, committer: Committer, access: Access, is_read: IsRead | None) -> None:
    assemble(app, Site(committer, access, is_read), [module.routes for module in _MODULES])
