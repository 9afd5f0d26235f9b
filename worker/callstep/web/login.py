"""Signing in with one of the API's keys, and out again."""

import logging
import re

from flask import make_response, redirect, request
from flask.typing import ResponseReturnValue

from callstep import logs
from callstep.web.sessions import begin_session, end_session
from callstep.web.site import Routes, anyone, committer, go_to, link, sign_in_page, signed_in, site

routes = Routes()
_OUR_OWN_PATH = re.compile(r"/(?!/)[\w/?&=%.+:~-]*", re.ASCII)


@routes.get("/sign-in", anyone)
def sign_in() -> ResponseReturnValue:
    if site().access.keys is None:
        return go_to("home")
    return sign_in_page()


@routes.post("/sign-in", anyone)
def check_key() -> ResponseReturnValue:
    key_id, secret = request.form.get("key", "").strip(), request.form.get("secret", "")
    if (key := site().key_for(key_id, secret.strip())) is None:
        # What was typed as the id may be a secret, so it is not logged.
        text = "A sign-in was refused."
        logs.event("page.sign-in-refused", text, logging.WARNING, address=request.remote_addr)
        return sign_in_page(403, key_id=key_id, problem="No key has this id and secret.")
    logs.event("page.sign-in", "Signed in.", key=key.id, address=request.remote_addr)
    wanted = request.args.get("next", "")
    if _OUR_OWN_PATH.fullmatch(wanted):
        # With 307 the browser posts the kept fields to their form's address, which shows them.
        onward = redirect(request.script_root + wanted, 307 if "resume" in request.args else 303)
    else:
        onward = redirect(link("home"), 303)
    response = make_response(onward)
    begin_session(request, response, key, committer().clock())
    return response


@routes.post("/sign-out", signed_in)
def sign_out() -> ResponseReturnValue:
    response = make_response(go_to("sign_in"))
    end_session(response)
    return response
