import os
from contextlib import contextmanager
from unittest.mock import patch

from earlyeval_adapter import Monitor
from earlyeval_adapter.client import Client
from earlyeval_adapter.serve.app import Server
from earlyeval_adapter.serve.remote import RemoteMonitor
from earlyeval_adapter.serve.service import handlers

TOKEN = "a-token-for-tests"


@contextmanager
def served(monitor=None, port=0):
    """A server in this process. Shards find its token in the environment."""
    server = Server(handlers(monitor or Monitor()), TOKEN, port=port)
    with server.running(), patch.dict(os.environ, EARLYEVAL_TOKEN=TOKEN):
        yield server.url


@contextmanager
def remote(monitor):
    """A client of a server that has this monitor. It waits long, as the machine may be busy."""
    with served(monitor) as url:
        shard = RemoteMonitor(url, sweep="shard")
        shard.connection.client = Client(url, TOKEN, timeout=120)
        yield shard
        shard.connection.client.close()
