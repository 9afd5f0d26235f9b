"""What every page shares: who may see it, its headers, and how a refusal looks."""

import hashlib
from collections.abc import Callable, Iterable
from functools import cache, partial
from importlib.resources import files
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import attrs
from flask import Blueprint, Flask, Response, abort, current_app, g, redirect, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import Forbidden, HTTPException, TooManyRequests

from callstep import logs
from callstep.api.access import Access, GuessLimiter, Key, Role
from callstep.core.committer import Committer
from callstep.drawing.svg import stylesheet
from callstep.errors import CallstepError, Conflict, Damaged, NotFound, Unreachable
from callstep.messages import MAX_MESSAGE_BYTES
from callstep.views.unread_queues import IsRead
from callstep.web.sessions import User, recognise
from callstep.web.templates_env import TEMPLATES

View = TypeVar("View", bound=Callable[..., ResponseReturnValue])
Permit = Callable[[Role | None], bool]
AnyView = Callable[..., ResponseReturnValue]

_LARGEST_FORM = 4 * MAX_MESSAGE_BYTES  # percent-encoding triples a reply
_SIGN_IN_FIELDS = ("csrf", "key", "secret")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
_ASSET_TYPES = {
    "pages.css": "text/css",
    "live.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}


@attrs.frozen
class Site:
    committer: Committer
    access: Access
    is_read: IsRead | None = None
    guesses: GuessLimiter = attrs.Factory(GuessLimiter)

    def check_guesses(self) -> None:
        if seconds := self.guesses.wait(request.remote_addr):
            raise TooManyRequests(
                f"Too many wrong tries. Try again in {seconds} s.", retry_after=seconds
            )

    def key_for(self, key_id: str, secret: str) -> Key | None:
        self.check_guesses()
        key = self.access.keys.sign_in(key_id, secret) if self.access.keys else None
        if key is None:
            self.guesses.wrong(request.remote_addr)
        return key


def site() -> Site:
    found: Site = current_app.extensions[__name__]
    return found


def committer() -> Committer:
    return site().committer


def user() -> User:
    if "user" not in g:
        g.user = recognise(request, site().access.keys, committer().clock())
    found: User = g.user
    return found


def anyone(role: Role | None) -> bool:
    return True


def signed_in(role: Role | None) -> bool:
    return role is not None


def may_read(role: Role | None) -> bool:
    return role is not None and role.may_read


def may_reply(role: Role | None) -> bool:
    return role is not None and role.may_reply


def may_change(role: Role | None) -> bool:
    return role is not None and role.may_change


@attrs.frozen
class PageRoute:
    method: str
    rule: str
    permit: Permit
    show_again: AnyView | None  # shows a posted form with a message, and changes nothing
    view: AnyView


class Routes:
    """A module's pages. None can be added without saying who may use it."""

    def __init__(self) -> None:
        self.all: list[PageRoute] = []

    def get(self, rule: str, permit: Permit) -> Callable[[View], View]:
        return partial(self._add, "GET", rule, permit, None)

    def post(
        self, rule: str, permit: Permit, show_again: AnyView | None = None
    ) -> Callable[[View], View]:
        """With `show_again`, what was typed survives signing in again."""
        return partial(self._add, "POST", rule, permit, show_again)

    def _add(
        self, method: str, rule: str, permit: Permit, again: AnyView | None, view: View
    ) -> View:
        self.all.append(PageRoute(method, rule, permit, again, view))
        return view


def assemble(app: Flask, home: Site, modules: Iterable[Routes]) -> None:
    pages = Blueprint("pages", __name__)
    for it in (route for routes in modules for route in routes.all):
        pages.add_url_rule(it.rule, it.view.__name__, partial(_admit, it), methods=[it.method])
    pages.add_url_rule("/static/<name>", "asset", _serve_asset)
    pages.register_error_handler(Exception, _problem)
    pages.after_request(_add_headers)
    app.extensions[__name__] = home
    app.register_blueprint(pages)
    for status in (404, 405):
        app.register_error_handler(status, lambda error: _add_headers(_problem(error)))


def link(page: str, /, **values: Any) -> str:
    return url_for(f"pages.{page}", **values)


def go_to(page: str, /, **values: Any) -> ResponseReturnValue:
    return redirect(link(page, **values), 303)


def render(template: str, http_status: int = 200, /, **values: Any) -> Response:
    """`live=True` asks the page to keep itself up to date."""
    now, who = committer().clock(), user()
    unattended = http_status == 200 and who.may_read and not committer().store.workers.alive(now)
    shared = {
        "user": who,
        "now": now,
        "link": link,
        "here": _here,
        "asset": lambda name: link("asset", name=name, v=_asset(name)[1]),
        "unattended": unattended,
        "embedded": committer().store.embedded,
    }
    response = Response(TEMPLATES.get_template(template).render(shared | values), http_status)
    who.remember(request, response)
    return response


def sign_in_page(http_status: int = 200, **values: Any) -> Response:
    """Carry along in hidden fields whatever else was posted, so that no typing is lost."""
    kept = {name: text for name, text in request.form.items() if name not in _SIGN_IN_FIELDS}
    return render("sign_in.html", http_status, kept=kept, **values)


def log_action(action: str, execution: str | None = None, **fields: Any) -> None:
    fields |= {"execution": execution} if execution else {}
    fields |= {"key": key} if (key := user().key_id) else {}
    logs.event(f"page.{action}", f"Done on the pages: {action}.", **fields)


def number_in_query(name: str, default: int = 0) -> int:
    text = request.args.get(name) or str(default)
    if not (text.isdecimal() and len(text) < 16):
        abort(400, f"In the address, '{name}' must be a whole number.")
    return int(text)


def _here(**changes: Any) -> str:
    """This page's address with other values in its query."""
    wanted = request.args.to_dict() | {"stale": None} | changes
    query = {key: value for key, value in wanted.items() if value}
    return f"{request.script_root}{quote(request.path)}?{urlencode(query)}".rstrip("?")


def _admit(route: PageRoute, /, **arguments: str) -> ResponseReturnValue:
    who, wanted = user(), request.full_path.rstrip("?")
    request.max_content_length = request.max_form_memory_size = _LARGEST_FORM
    if not route.permit(who.role):
        if who.role is not None:
            abort(403, f"Key '{who.key_id}' has the role '{who.role}', which does not allow this.")
        if request.method != "POST":
            return go_to("sign_in", next=wanted)
        if route.show_again and who.browser_sent(request):
            return sign_in_page(403, action=link("check_key", next=wanted, resume=1))
        abort(403, "You are signed out, so nothing was changed. Sign in, and send it again.")
    if request.method != "POST" or who.sent(request):
        return route.view(**arguments)
    if who.browser_sent(request):
        if route.permit is anyone:  # Signing in, which another tab may have done meanwhile.
            return route.view(**arguments)
        if route.show_again:
            message = "You have signed in again, and nothing was sent yet. Check this and send it."
            return route.show_again(message, **arguments)
    raise Forbidden(
        "This form is out of date or came from another site, so nothing was changed. "
        "Reload its page, with cookies allowed, and send it again.",
    )


def _problem(error: Exception) -> Response:
    if isinstance(error, Unreachable):
        status, title, message = 503, "The store is not answering", str(error)
    elif isinstance(error, NotFound):
        status, title, message = 404, "Not found", str(error)
    elif isinstance(error, CallstepError):
        status = 409 if isinstance(error, Conflict | Damaged) else 400
        title, message = "Nothing was changed", str(error)
    elif isinstance(error, HTTPException):
        status, title, message = error.code or 500, error.name.capitalize(), str(error.description)
    else:
        logs.unexpected("A page could not be served.", page=request.endpoint)
        status, title, message = 500, "Something went wrong", "The server's log has the details."
    response = render(
        "problem.html",
        status,
        title=title,
        message=message if status != 503 or user().may_read else "",
        outage=status == 503,
        live=status == 503 and request.method == "GET",
    )
    if isinstance(error, HTTPException):
        response.headers.update(error.get_headers())
    return response


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    # Back can return to a refused form only if the browser has kept the page.
    is_refused_form = request.method == "POST" and 400 <= response.status_code < 500
    response.headers.setdefault(
        "Cache-Control", "private, no-cache" if is_refused_form else "no-store"
    )
    return response


@cache
def _asset(name: str) -> tuple[str, str]:
    """Its text, and a digest that gives each release's copy an address of its own."""
    text = files("callstep.web").joinpath("static", name).read_text(encoding="utf-8")
    text = stylesheet() + text if name == "pages.css" else text
    return text, hashlib.sha256(text.encode()).hexdigest()[:10]


def _serve_asset(name: str) -> Response:
    if name not in _ASSET_TYPES:
        abort(404)
    headers = {"Cache-Control": "max-age=86400"}
    return Response(_asset(name)[0], headers=headers, mimetype=_ASSET_TYPES[name])
