"""A way to the API server whose answers can be held up, so that the extender's cache lags behind the scheduler's."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


@contextmanager
def relay(plane, directory):
    """Yields a kubeconfig, and an Event: bytes pass only while it is set."""
    flowing = threading.Event()
    flowing.set()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", plane.port)) as upstream:
                other = {self.request: upstream, upstream: self.request}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                    flowing.wait()
                    other[source].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        kubeconfig = directory / "relayed-kubeconfig"
        url = f"https://127.0.0.1:{server.server_address[1]}"
        kubeconfig.write_text(plane.kubeconfig.read_text().replace(plane.url, url))
        try:
            yield kubeconfig, flowing
        finally:
            flowing.set()
            server.shutdown()
