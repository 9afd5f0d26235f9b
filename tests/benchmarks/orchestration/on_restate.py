"""Restate, with awakeables that an outside handler resolves. Its log syncs every commit."""

import json
import urllib.request
from contextlib import suppress

from tests.support.processes import eventually, free_port, is_listening

from . import installing
from .system import System

PARTITIONS = 2  # One for each core. The default of 24 takes more CPU.


class Restate(System):
    name = "Restate"

    @staticmethod
    def install():
        return installing.restate_server(), installing.python_with("restate")

    def open(self):
        server, python = self.install()
        node, ingress, admin, service, handler, driver = (free_port() for _ in range(6))
        settings = {
            "RESTATE_BASE_DIR": str(self.folder / "data"),
            "RESTATE_DEFAULT_NUM_PARTITIONS": str(PARTITIONS),
            "RESTATE_DISABLE_TELEMETRY": "true",
            "RESTATE_LOG_FILTER": "warn",
            "RESTATE_LISTEN_MODE": "tcp",
            "RESTATE_BIND_IP": "127.0.0.1",
            "RESTATE_BIND_PORT": str(node),
            "RESTATE_ADVERTISED_ADDRESS": f"http://127.0.0.1:{node}",
            "RESTATE_INGRESS__BIND_ADDRESS": f"127.0.0.1:{ingress}",
            "RESTATE_ADMIN__BIND_ADDRESS": f"127.0.0.1:{admin}",
        }
        self.spawn("server", [server], settings)
        script = [python, installing.HERE / "restate_app.py"]
        self.spawn("handler", [*script, "handle", handler, ingress]).await_log("Listening")
        self.spawn("worker", [*script, "serve", service, handler])
        self._app = self.connect(self.spawn("client", [*script, "drive", driver, ingress]), driver)
        eventually(lambda: is_listening(service), what="Restate's service to listen")
        deployment = {"uri": f"http://127.0.0.1:{service}"}
        eventually(lambda: _post(admin, "deployments", deployment), what="Restate to register it")
        nothing = {"start": 0, "size": 0}
        eventually(lambda: _post(ingress, "Bench/chain", nothing), what="Restate to call it")

    def versions(self):
        server, python = self.install()
        version = installing.output(server, "--version").split()[-1]
        sdk = installing.version_in(python, "restate-sdk")
        return {"Restate": f"{version} with {PARTITIONS} partitions, and its Python SDK {sdk}"}

    def run(self, workload):
        return self.run_on([self._app], workload)


def _post(port, path, body):
    """Say whether the call succeeded."""
    url, headers = f"http://127.0.0.1:{port}/{path}", {"Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with suppress(OSError), urllib.request.urlopen(request, timeout=30):
        return True
    return False
