"""As much of Google Cloud Storage as TensorFlow's client uses, on loopback, over a folder.

That client knows only Google's hosts, so this is a proxy that answers for them itself. It adds a
line to `<folder>/.requests` for each request: the method, the object, and the bytes that moved.
"""

import datetime
import http.server
import json
import os
import ssl
import subprocess
import sys
import uuid
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlsplit

PORT = 8443
HOSTS = "DNS:www.googleapis.com,DNS:storage.googleapis.com"


class Bucket:
    """The objects, as the tests and the server both see them."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.certificate, self.log = self.folder / ".certificate", self.folder / ".requests"

    def __truediv__(self, name):
        return self.folder / f"@{quote(name, safe='')}"

    def names(self, prefix=""):
        found = (unquote(path.name[1:]) for path in self.folder.glob("@*"))
        return sorted(name for name in found if name.startswith(prefix))

    def put(self, name, data):
        (draft := self.folder / uuid.uuid4().hex).write_bytes(data)
        draft.replace(self / name)

    def upload(self, folder, prefix):
        for path in (path for path in folder.rglob("*") if path.is_file()):
            self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())

    def download(self, prefix, folder):
        for name in (name for name in self.names(f"{prefix}/") if not name.endswith("/")):
            (path := folder / name.removeprefix(f"{prefix}/")).parent.mkdir(exist_ok=True)
            path.write_bytes((self / name).read_bytes())
        return folder

    def requests(self, part_of_name):
        """Returns the method and the bytes of each request for such an object."""
        rows = map(json.loads, self.log.read_text().splitlines())
        return [(method, size) for method, name, size in rows if part_of_name in name]

    @property
    def variables(self):
        """What sends TensorFlow here. With a token, it asks no one for one."""
        return {
            "https_proxy": f"http://127.0.0.1:{PORT}",
            "no_proxy": "",
            "NO_PROXY": "",
            "CURL_CA_BUNDLE": str(self.certificate),
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
            "NO_GCE_CHECK": "true",
        }


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection, server_side=True) as secure:
            Handler(secure, self.client_address, self.server)
        self.close_connection = True

    def answer(self):
        url, self.bucket = urlsplit(self.path), self.server.bucket
        query, parts = dict(parse_qsl(url.query)), [*map(unquote, url.path.split("/")[1:])]
        body = b"".join(self.pieces_of_body())
        try:
            name, moved, reply, *headers = self.route(parts, query, body)
            status = 200
        except FileNotFoundError:
            name, moved, reply, headers, status = parts[-1], 0, {}, [], 404
        with open(self.bucket.log, "a") as log:
            log.write(json.dumps([self.command, name, moved]) + "\n")
        reply = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        for header in (*headers, ("Content-Length", len(reply))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def pieces_of_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            yield self.rfile.read(int(self.headers.get("Content-Length", 0)))
            return
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size + 2)[:-2]
        self.rfile.readline()

    def route(self, parts, query, body):
        """Returns the object's name, the bytes of it that move, the reply, and further headers."""
        bucket = self.bucket
        match self.command, parts:
            case "POST", ["upload", *_] if query["uploadType"] == "resumable":
                session = f"https://www.googleapis.com{self.path}"
                return query["name"], 0, {}, ("Location", session)
            case _, ["upload", *_]:
                bucket.put(query["name"], body)
                return query["name"], len(body), {}
            case "GET", ["storage", "v1", "b", _, "o"]:
                return query.get("prefix", ""), 0, self.listing(**query)
            case "GET", ["storage", "v1", "b", _, "o", name]:
                stat = (bucket / name).stat()
                time = datetime.datetime.fromtimestamp(stat.st_mtime, datetime.UTC)
                updated = time.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
                facts = {"size": stat.st_size, "generation": stat.st_mtime_ns, "updated": updated}
                return name, 0, facts
            case "DELETE", [*_, name]:
                (bucket / name).unlink()
                return name, 0, b""
            case "POST", [*_, source, "rewriteTo", "b", _, "o", name]:
                bucket.put(name, (bucket / source).read_bytes())
                return name, 0, {"done": True}
            case "GET", ["storage", *_]:
                return "", 0, {}
            case "GET", [_, name]:
                first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
                with open(bucket / name, "rb") as file:
                    data = os.pread(file.fileno(), last + 1 - first, first)
                return name, len(data), data
        raise NotImplementedError(self.requestline)

    def listing(self, prefix="", delimiter=None, **_):
        names = self.bucket.names(prefix)
        deeper = {name for name in names if delimiter and delimiter in name[len(prefix) :]}
        return {
            "items": [{"name": name} for name in names if name not in deeper],
            "prefixes": sorted({name[: name.index("/", len(prefix)) + 1] for name in deeper}),
        }

    def log_message(self, *_):
        pass


def serve(bucket):
    bucket.log.touch()
    key = bucket.folder / ".key"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=store"]
    files = ["-keyout", key, "-out", bucket.certificate, "-addext", f"subjectAltName={HOSTS}"]
    subprocess.run([*request, *files], check=True, capture_output=True)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", PORT), Handler)
    server.bucket, server.tls = bucket, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.tls.load_cert_chain(bucket.certificate, key)
    server.handle_error = lambda *_: None
    print("serving", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    serve(Bucket(sys.argv[1]))
