"""The three programs around Restate's server, run in an environment of their own.

    restate_app.py handle PORT INGRESS_PORT
    restate_app.py serve PORT HANDLER_PORT
    restate_app.py drive PORT INGRESS_PORT

A step makes an awakeable and hands its id to the handler, which resolves it over HTTP. Requests
travel over a bare socket, so Restate pays for no queue where Callstep pays for two.
"""

import asyncio
import json
import sys

import aiohttp
import restate
import uvloop
from granian.http import HTTP2Settings
from granian.server.embed import Server

WORK = {"add_one": lambda value: value + 1, "total": sum}


async def listen(port, on_connection):
    async with await asyncio.start_server(on_connection, "127.0.0.1", port) as server:
        print("Listening", flush=True)
        await server.serve_forever()


def ingress(port, connections):
    connector = aiohttp.TCPConnector(limit=connections, keepalive_timeout=600)
    return aiohttp.ClientSession(f"http://127.0.0.1:{port}", connector=connector)


async def post(session, path, body):
    async with session.post(path, json=body, raise_for_status=True) as answer:
        return await answer.read()


async def handle(port, ingress_port):
    async with ingress(ingress_port, 100) as session, asyncio.TaskGroup() as tasks:

        async def answer(reader, _writer):
            async for line in reader:
                id, name, value = json.loads(line)
                path = f"/restate/awakeables/{id}/resolve"
                tasks.create_task(post(session, path, WORK[name](value)))

        await listen(port, answer)


async def serve(port, handler_port):
    _, handler = await asyncio.open_connection("127.0.0.1", handler_port)
    service = restate.Service("Bench")

    async def send(requests):
        handler.write("".join(json.dumps(each) + "\n" for each in requests).encode())

    async def call(context, name, values):
        """One durable action sends every request, as one commit does in Callstep."""
        awakeables = [context.awakeable() for _ in values]
        requests = [[id, name, value] for (id, _), value in zip(awakeables, values, strict=True)]
        await context.run_typed("send", send, requests=requests)
        return [await result for _, result in awakeables]

    @service.handler()
    async def chain(context: restate.Context, order: dict) -> int:
        values = [order["start"]]
        for _ in range(order["size"]):
            values = await call(context, "add_one", values)
        return values[0]

    @service.handler()
    async def fan(context: restate.Context, order: dict) -> int:
        values = await call(context, "add_one", range(order["size"]))
        return (await call(context, "total", [values]))[0]

    # Over HTTP/2 an invocation stays open while it waits, and so is never replayed.
    # Granian takes a third less CPU than Hypercorn.
    streams = HTTP2Settings(max_concurrent_streams=10_000)
    options = {"interface": "asginl", "http": "2", "http2_settings": streams, "websockets": False}
    await Server(restate.app([service]), "127.0.0.1", port, **options).serve()


async def drive(port, ingress_port):
    async with ingress(ingress_port, 0) as session:

        async def obey(reader, writer):
            async for line in reader:
                shape, size, starts = json.loads(line)
                calls = (
                    post(session, f"/Bench/{shape}", {"start": n, "size": size}) for n in starts
                )
                writer.write(b"[%s]\n" % b",".join(await asyncio.gather(*calls)))

        await listen(port, obey)


if __name__ == "__main__":
    role, *ports = sys.argv[1:]
    uvloop.run({"handle": handle, "serve": serve, "drive": drive}[role](*map(int, ports)))
