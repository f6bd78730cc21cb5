import os
from contextlib import contextmanager
from unittest.mock import patch

from earlyeval_adapter import Monitor
from earlyeval_adapter.serve.app import Server
from earlyeval_adapter.serve.service import handlers

TOKEN = "a-token-for-tests"


@contextmanager
def served(monitor=None, port=0):
    """A server in this process. Shards find its token in the environment."""
    server = Server(handlers(monitor or Monitor()), TOKEN, port=port)
    with server.running(), patch.dict(os.environ, EARLYEVAL_TOKEN=TOKEN):
        yield server.url
