"""Fills a Redis with copies of one execution, since starting a million takes too long."""

import re
import socket

_CHUNK = 1000
_MOMENT = re.compile(rb"(?<![0-9])[0-9]{13}(?![0-9])")
_SCATTER = 0x9E3779B97F4A7C15  # It is odd, so no two numbers get the same name.


def name_of(number, original):
    """The id or token of a copy. It is as long as the original, and in no order, like real ones."""
    return f"{number * _SCATTER % 16 ** len(original):0{len(original)}x}"


def add_copies(server, port, id, token, count):
    """Write again all that Redis holds about an execution, for each number from 1 to `count`.

    A copy has its own id and token, and started a millisecond before the previous one.
    """
    text = b"".join(map(_on_the_wire, _commands(server, id.encode()))).replace(b"%", b"%%")
    moments = {moment: int(moment) for moment in _MOMENT.findall(text)}
    template = _MOMENT.sub(rb"%(\g<0>)d", text)
    template = template.replace(id.encode(), b"%(id)s").replace(token.encode(), b"%(token)s")

    def copy(number):
        names = {b"id": name_of(number, id).encode(), b"token": name_of(number, token).encode()}
        return template % (names | {key: moment - number for key, moment in moments.items()})

    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"CLIENT REPLY OFF\r\n")
        for first in range(1, count + 1, _CHUNK):
            connection.sendall(b"".join(map(copy, range(first, min(first + _CHUNK, count + 1)))))
        connection.sendall(b"CLIENT REPLY ON\r\n")
        connection.recv(16)


def _commands(server, id):
    """The commands that write every key, field and member that mentions the id."""
    for key in server.scan_iter():
        if server.type(key) == b"zset":
            for member, score in server.zrange(key, 0, -1, withscores=True):
                if id in member:
                    yield [b"ZADD", key, b"%d" % score, member]
        elif rows := [row for row in server.hgetall(key).items() if id in b" ".join([key, *row])]:
            yield [b"HSET", key, *(cell for row in rows for cell in row)]


def _on_the_wire(command):
    return b"*%d\r\n" % len(command) + b"".join(b"$%d\r\n%s\r\n" % (len(it), it) for it in command)
