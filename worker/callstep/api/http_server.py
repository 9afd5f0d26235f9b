"""The HTTP server of `callstep serve`: waitress, with two changes."""

import logging
import socket
from typing import Any
from wsgiref.types import WSGIApplication

from waitress.channel import HTTPChannel
from waitress.server import create_server

from callstep.api.endpoint import MAX_BODY_BYTES

_MOST_CONNECTIONS, _SPARE_CONNECTIONS = 1000, 50


def make_server(
    app: WSGIApplication, listener: socket.socket, threads: int, trusted_proxy: str | None
) -> Any:
    """Give a server to `run`."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # It warns of each waiting request.
    proxy: dict[str, Any] = {
        "trusted_proxy": trusted_proxy,
        "trusted_proxy_headers": "x-forwarded-for x-forwarded-proto",
    }
    server: Any = create_server(
        app,
        sockets=[listener],
        threads=threads,
        ident="callstep",
        max_request_body_size=MAX_BODY_BYTES,
        connection_limit=_MOST_CONNECTIONS,
        asyncore_use_poll=True,
        **(proxy if trusted_proxy else {}),
    )
    server.channel_class = _Channel
    _make_room_on_accept(server)
    return server


class _Channel(HTTPChannel):
    """While a request's thread sends, waitress's main thread would spin, trying to send the same.

    That thread wakes the main one if it leaves anything unsent.
    """

    _is_sending = False

    def send(self, *arguments: Any, **keywords: Any) -> int:
        self._is_sending = True
        try:
            return super().send(*arguments, **keywords)
        finally:
            self._is_sending = False

    def writable(self) -> bool:
        return not self._is_sending and super().writable()


def _make_room_on_accept(server: Any) -> None:
    """Close the longest idle connections near the limit, so that they cannot lock others out."""
    accept = server.handle_accept

    def make_room_and_accept() -> None:
        channels = [each for each in server.active_channels.values() if not each.will_close]
        if len(channels) >= _MOST_CONNECTIONS - _SPARE_CONNECTIONS:
            idle = (each for each in channels if not (each.requests or each.total_outbufs_len))
            for channel in sorted(idle, key=lambda each: each.last_activity)[:_SPARE_CONNECTIONS]:
                channel.will_close = True
        accept()

    server.handle_accept = make_room_and_accept
