"""The transport alone, run in an environment of its own.

    floor_app.py handle SQS_PORT REQUEST_QUEUE REPLY_QUEUE single|packed
    floor_app.py orchestrate SQS_PORT REQUEST_QUEUE REPLY_QUEUE REDIS_PORT PORT

Every step crosses both queues, and each batch of replies costs one Redis read and one synced
write. There is no engine, signature or recovery, and each process is one event loop. So nothing
that uses this transport can be much faster. `packed` sends all ready replies as one message.
"""

import asyncio
import json
import sys

import redis
import uvloop

BATCH = 10
RECEIVERS = 4
# These make a request, a reply and a stored step about as large as Callstep's.
REQUEST_PADDING, REPLY_PADDING, RECORD = "x" * 400, "x" * 60, "x" * 400


class Sqs:
    def __init__(self, port):
        self._port, self._idle, self._tasks = int(port), [], set()

    async def call(self, operation, **parameters):
        connection = self._idle and self._idle.pop()
        reader, writer = connection or await asyncio.open_connection("127.0.0.1", self._port)
        body = json.dumps(parameters)
        writer.write(
            f"POST / HTTP/1.1\r\nHost: 127.0.0.1\r\nX-Amz-Target: AmazonSQS.{operation}\r\n"
            f"Content-Type: application/x-amz-json-1.0\r\nContent-Length: {len(body)}\r\n\r\n"
            f"{body}".encode()
        )
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        length = head.partition(b"content-length:")[2].partition(b"\r")[0]
        answer = json.loads(await reader.readexactly(int(length)))
        self._idle.append((reader, writer))
        return answer

    def start(self, coroutine):
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._tasks.remove)

    def call_in_batches(self, operation, queue, field, values):
        for first in range(0, len(values), BATCH):
            batch = values[first : first + BATCH]
            entries = [{"Id": str(number), field: value} for number, value in enumerate(batch)]
            self.start(self.call(operation, QueueUrl=queue, Entries=entries))

    def send(self, queue, messages):
        self.call_in_batches("SendMessageBatch", queue, "MessageBody", [*map(json.dumps, messages)])

    async def consume(self, queue, take):
        """Call `take` again and again, with all the messages that came since its last call."""
        arrived, receipts = asyncio.Queue(), []

        def delete(count):
            self.call_in_batches("DeleteMessageBatch", queue, "ReceiptHandle", receipts[:count])
            del receipts[:count]

        async def receive():
            while True:
                answer = await self.call(
                    "ReceiveMessage", QueueUrl=queue, MaxNumberOfMessages=BATCH, WaitTimeSeconds=20
                )
                for message in answer.get("Messages", ()):
                    arrived.put_nowait(json.loads(message["Body"]))
                    receipts.append(message["ReceiptHandle"])
                delete(len(receipts) // BATCH * BATCH)

        async def delete_leftovers():
            while True:
                await asyncio.sleep(0.1)
                delete(len(receipts))

        for coroutine in [delete_leftovers(), *(receive() for _ in range(RECEIVERS))]:
            self.start(coroutine)
        while True:
            take([await arrived.get(), *(arrived.get_nowait() for _ in range(arrived.qsize()))])


async def handle(sqs, requests, replies, form):
    def reply_to(request):
        value = request["value"]
        result = sum(value) if isinstance(value, list) else value + 1
        return request | {"value": result, "padding": REPLY_PADDING}

    def answer(arrived):
        ready = [reply_to(request) for request in arrived]
        sqs.send(replies, [ready] if form == "packed" else [[reply] for reply in ready])

    await sqs.consume(requests, answer)


async def orchestrate(sqs, requests, replies, redis_port, port):
    store, ended = redis.Redis("127.0.0.1", int(redis_port)), asyncio.Queue()

    def advance(chains):
        numbers = [chain["number"] for chain in chains]
        store.hmget("steps", numbers)
        store.hset("steps", mapping=dict.fromkeys(numbers, RECORD))
        going_on = []
        for chain in chains:
            if chain["left"]:
                going_on.append(chain | {"left": chain["left"] - 1, "padding": REQUEST_PADDING})
            else:
                ended.put_nowait((chain["number"], chain["value"]))
        sqs.send(requests, going_on)

    async def run_chains(starts, size):
        advance([{"number": n, "value": start, "left": size} for n, start in enumerate(starts)])
        return [value for _, value in sorted([await ended.get() for _ in starts])]

    async def obey(reader, writer):
        async for line in reader:
            shape, size, starts = json.loads(line)
            if shape == "fan":
                starts, size = [await run_chains(range(size), 1)], 1
            writer.write(json.dumps(await run_chains(starts, size)).encode() + b"\n")

    async with await asyncio.start_server(obey, "127.0.0.1", int(port)):
        print("Listening", flush=True)
        await sqs.consume(replies, lambda packs: advance([it for pack in packs for it in pack]))


if __name__ == "__main__":
    role, sqs_port, *arguments = sys.argv[1:]
    uvloop.run({"orchestrate": orchestrate, "handle": handle}[role](Sqs(sqs_port), *arguments))
