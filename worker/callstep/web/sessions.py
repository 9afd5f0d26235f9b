"""Who is asking, from their cookies, and which attempt a link names. No state is kept."""

import hashlib
import hmac
import secrets

import attrs
from flask import Request, Response
from itsdangerous import Signer

from callstep.api.access import Key, Keys, Role
from callstep.engine.records import Attempt, StepRecord
from callstep.times import HOUR, SECOND

SESSION_LENGTH = 12 * HOUR
_SESSION_COOKIE, _FORM_COOKIE = "callstep_session", "callstep_forms"


@attrs.frozen
class User:
    role: Role | None  # None until they sign in
    key_id: str | None
    _session: str = attrs.field(repr=False)
    _form_secret: str = attrs.field(repr=False)

    @property
    def may_read(self) -> bool:
        return self.role is not None and self.role.may_read

    @property
    def csrf_token(self) -> str:
        """Has a part for the browser, and one for the session.

        A neighbouring host can plant a cookie but not read one, so only the second proves much.
        """
        signer = Signer(self._form_secret, "callstep form")
        return ".".join(signer.get_signature(each).decode() for each in ("browser", self._session))

    def sent(self, request: Request) -> bool:
        """Whether this form comes from a page that we gave to this user, in this session."""
        return self.browser_sent(request) and same(request.form["csrf"], self.csrf_token)

    def browser_sent(self, request: Request) -> bool:
        """Whether it comes from a page that we gave to this browser, whoever was signed in."""
        from_elsewhere = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        given, ours = (
            it.partition(".")[0] for it in (request.form.get("csrf", ""), self.csrf_token)
        )
        return not from_elsewhere and same(given, ours)

    def remember(self, request: Request, response: Response) -> None:
        if request.cookies.get(_FORM_COOKIE) != self._form_secret:
            response.set_cookie(_FORM_COOKIE, self._form_secret, httponly=True, samesite="Lax")


def recognise(request: Request, keys: Keys | None, now: int) -> User:
    form_secret = request.cookies.get(_FORM_COOKIE) or secrets.token_urlsafe(24)
    if keys is None:
        return User(Role.ADMIN, None, "", form_secret)
    session = request.cookies.get(_SESSION_COOKIE, "")
    key_id, _, ends = session.rpartition(".")[0].rpartition(":")
    if (key := keys.get(key_id)) and _signer(key).validate(session) and now < int(ends):
        return User(key.role, key.id, session, form_secret)
    return User(None, None, "", form_secret)


def begin_session(request: Request, response: Response, key: Key, now: int) -> None:
    response.set_cookie(
        _SESSION_COOKIE,
        _signer(key).sign(f"{key.id}:{now + SESSION_LENGTH}").decode(),
        max_age=SESSION_LENGTH // SECOND,
        httponly=True,
        samesite="Lax",
        # Behind a proxy that ends TLS, only the browser knows which scheme it used.
        secure=request.is_secure or (request.origin or "").startswith("https:"),
    )


def end_session(response: Response) -> None:
    response.delete_cookie(_SESSION_COOKIE)


def same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())


def _signer(key: Key) -> Signer:
    """Sign with the key's own secret, so that a session ends when the key is removed or changed."""
    return Signer(key.secret, "callstep session", digest_method=hashlib.sha256)


def attempt_id(token: str) -> str:
    """Name an attempt in a form or a link, without giving its token away.

    With a key that may reply, this is as good as the token. Alone, as in a proxy's log, it is not.
    """
    return hashlib.sha256(f"callstep ticket {token}".encode()).hexdigest()[:32]


def attempt_of(record: StepRecord, ticket: str) -> Attempt | None:
    return next((each for each in record.attempts if same(ticket, attempt_id(each.token))), None)
