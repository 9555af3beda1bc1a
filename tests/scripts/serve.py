"""Serves DIR on loopback and prints the port: git repositories over HTTPS, or plain files.

serve.py DIR [CERTIFICATE]
"""

import functools
import http.server
import os
import ssl
import subprocess
import sys


class GitHandler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": sys.argv[1],
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        backend = ["git", "http-backend"]
        response = subprocess.run(backend, env=variables, input=request, capture_output=True).stdout
        status = b"404 Not Found" if response.startswith(b"Status: 404") else b"200 OK"
        length = len(response.partition(b"\r\n\r\n")[2])
        self.wfile.write(b"HTTP/1.0 %b\r\nContent-Length: %d\r\n%b" % (status, length, response))

    do_POST = do_GET


use_tls = len(sys.argv) > 2
handler = GitHandler if use_tls else http.server.SimpleHTTPRequestHandler
server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(handler, directory=sys.argv[1]))
if use_tls:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[2])
    server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
