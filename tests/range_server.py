"""An HTTP server for one folder, which takes range requests and drops connections on purpose.

It runs as its own process, since GDAL holds the interpreter's lock during some requests.
"""

import random
import subprocess
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


@contextmanager
def serve(folder, failures=0.0, seed=0):
    """Yield the address. That share of requests fails; `sent.log` gets the size of each reply.

    A request whose query says `expired` is forbidden.
    """
    command = [sys.executable, __file__, str(folder), str(failures), str(seed)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.terminate()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name, _, query = self.path.partition("?")
        file = self.server.folder / Path(name).name
        if "expired" in query or not file.is_file():
            return self.send_error(403 if "expired" in query else 404)
        fault = self.server.next_fault()
        if fault == "busy":
            self.send_error(503)
        elif fault != "silent":
            self.send_file(file, cut=fault == "cut")

    do_HEAD = do_GET

    def send_file(self, file, cut):
        data = file.read_bytes()
        self.send_response(206 if "Range" in self.headers else 200)
        if "Range" in self.headers:
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            first, last = int(first), min(int(last or len(data)), len(data) - 1)
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(data)}")
            data = data[first : last + 1]
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("ETag", f'"{file.stat().st_mtime_ns}"')
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if self.command == "GET":
            with (self.server.folder / "sent.log").open("a") as log:
                print(len(data), file=log)
            self.wfile.write(data[: int(len(data) * random.random() ** 3)] if cut else data)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, folder, failures):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.failures = folder, failures

    def next_fault(self):
        return random.choice(["silent", "cut", "busy"]) if random.random() < self.failures else None


if __name__ == "__main__":
    random.seed(sys.argv[3])
    with Server(Path(sys.argv[1]), float(sys.argv[2])) as server:
        print(server.server_port, flush=True)
        server.serve_forever()
