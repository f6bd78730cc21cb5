"""The server behind a proxy that ends TLS, as the docs advise between machines."""

import select
import socket
import ssl
import threading
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

import pytest

from earlyeval_adapter import Monitor, client
from earlyeval_adapter.client import Client, RemoteRun, Unreachable
from earlyeval_adapter.testing import EAGER, write_model
from tests.serve.support import TOKEN, served

trustme = pytest.importorskip("trustme")


class Forward(BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.upstream) as upstream:
            other = {self.request: upstream, upstream: self.request}
            while True:
                ready = select.select(list(other), [], [])[0][0]
                if not (data := ready.recv(2**16)):
                    return
                other[ready].sendall(data)


@pytest.fixture
def proxy(tmp_path):
    """Its address. The authority that signed its certificate is in `ca.pem`."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    model = write_model(tmp_path / "model", easy=["easy"], hard=["hard"], even=["even"])
    client._tls.cache_clear()
    with (
        served(Monitor(model, "dual", settings=EAGER)) as url,
        ThreadingTCPServer(("127.0.0.1", 0), Forward) as server,
    ):
        server.upstream = "127.0.0.1", urlsplit(url).port
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{server.server_address[1]}"
        server.shutdown()
    client._tls.cache_clear()


def test_a_run_is_stopped_through_it(proxy, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    run = RemoteRun(Client(proxy, TOKEN, timeout=120), {"name": "s"}, "r", task="hard")
    assert [run.feed({"observation": "a.py"}) for _ in range(3)] == [False, False, True]


def test_an_unknown_certificate_gets_no_request(proxy):
    with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        Client(proxy, TOKEN, timeout=120).post("about", {})
