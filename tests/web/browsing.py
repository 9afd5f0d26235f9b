"""A real server and a real browser."""

import re
import shutil
import threading
from contextlib import contextmanager

from playwright.sync_api import sync_playwright
from werkzeug.serving import make_server

from tests.support.processes import CALLSTEP, Process
from tests.web.visiting import SECRET

DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 375, "height": 740}
_OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def find_chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_OFFLINE)
        yield browser
        browser.close()


@contextmanager
def served(app):
    server = make_server("127.0.0.1", 0, app, threaded=True)
    thread = threading.Thread(target=server.serve_forever, args=[0.02])
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
        thread.join()


@contextmanager
def served_by_command(settings, folder, keys):
    """A `callstep serve` process. With `keys` it has one, the admin "root"."""
    words = ["--port", 0, "--store-url", settings.store_url, "--namespace", settings.namespace]
    if keys:
        file = folder / "keys.toml"
        file.write_text(f'[keys.root]\nsecret = "{SECRET}-root"\nrole = "admin"\n')
        file.chmod(0o600)
        words += ["--keys-file", file]
    with Process([*CALLSTEP, "serve", *words], folder / "serve.log") as server:
        yield re.search(r"Serving (http://[\d.:]+)", server.await_log("Serving ").log())[1]
        assert "Traceback" not in server.log()
