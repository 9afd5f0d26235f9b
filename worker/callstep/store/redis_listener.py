"""Listens to one topic, as a subscription to a Redis channel."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import attrs
import redis

from callstep.store.redis_node import RedisNode


@attrs.define
class RedisListener:
    _node: Callable[[], RedisNode]  # gives the server that has the store now
    _topic: str
    _reaching: Callable[[], AbstractContextManager[None]]  # turns Redis's errors into ours
    _places: threading.Semaphore  # one for each subscription that the process may have
    _subscription: Any = None

    def wait(self, seconds: float) -> bool:
        with self._reaching():
            try:
                if self._subscription is None:
                    node = self._node()
                    if not self._places.acquire(blocking=False):
                        return _unheard(seconds)
                    self._subscription = node.client.pubsub()
                    self._subscription.subscribe(node.prefix + self._topic)
                # The answer to subscribing counts as a signal: one may have been missed before it.
                heard = self._subscription.get_message(timeout=seconds) is not None
                while heard and self._subscription.get_message() is not None:
                    pass
            except redis.exceptions.NoPermissionError:
                return _unheard(seconds)
            except redis.RedisError:  # In a cluster, another server may have taken over.
                self.close()
                raise
            return heard

    def close(self) -> None:
        if self._subscription is not None:
            self._subscription.close()
            self._places.release()
        self._subscription = None


def _unheard(seconds: float) -> bool:
    """Wait without a subscription. The caller then finds out by polling."""
    time.sleep(seconds)
    return False
