"""moto's SQS as a process, printing each message that it takes: the test's own record of events."""

import json
import logging
import sys
import threading

from moto.server import ThreadedMotoServer
from moto.sqs.models import Queue

from callstep.clock import wall_clock
from callstep.local.moto_sqs import patch_queues
from callstep.messages import unpack_replies

add_message = Queue.add_message


def add_and_print(queue, message):
    add_message(queue, message)
    for body in unpack_replies(message.body):
        line = {"queue": queue.name, "at": wall_clock(), **json.loads(body)}
        sys.stdout.write(json.dumps(line) + "\n")
    sys.stdout.flush()


if __name__ == "__main__":
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    Queue.add_message = add_and_print
    patch_queues()
    ThreadedMotoServer("127.0.0.1", int(sys.argv[1]), verbose=False).start()
    print("listening", flush=True)
    threading.Event().wait()
