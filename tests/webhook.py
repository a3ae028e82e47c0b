"""Webhooks on loopback."""

import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme


@contextmanager
def https_webhook(folder):
    """Yield a server whose certificate is signed by the authority in its `ca_file`.

    It answers a path with `answers[path]`: a status, or an Event to wait for. `tried` has the path
    of each request, and `taken` the path and JSON of those answered 200. A redirect leads to a
    page that answers 200 to anything, as a sign-in page does.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.tried.append(path := self.path.strip("/"))
            if isinstance(status := server.answers.get(path, 200), threading.Event):
                status.wait(60)
                status = 200
            if status == 200:
                server.taken.append((path, body))
            self.answer(status)

        def do_GET(self):
            self.answer(200)

        def answer(self, status):
            self.send_response(status)
            self.send_header("Location", "/sign-in")
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.ca_file = str(folder / "ca.pem")
        authority.cert_pem.write_to_path(server.ca_file)
        server.answers, server.tried, server.taken = {}, [], []
        server.url = lambda path: f"jsons://user:s3cret@127.0.0.1:{server.server_port}/{path}"
        server.of = lambda path: [body for each, body in server.taken if each == path]
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
