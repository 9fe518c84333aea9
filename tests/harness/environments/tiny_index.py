"""Package indexes on loopback, stocked with wheels of a few hundred bytes that stand in for torch and Triton."""

import base64
import subprocess
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata


def write_wheel(directory, name, version, *, requires=(), module=None, source=None, files=()):
    stem = f"{name.replace('-', '_')}-{version}"
    contents = {
        f"{module or name.replace('-', '_')}/__init__.py": source or f"__version__ = {version!r}\n",
        f"{stem}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {requirement}\n" for requirement in requires),
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        **dict(files),
    }
    record = f"{stem}.dist-info/RECORD"
    contents[record] = "".join(f"{path},,{len(text)}\n" for path, text in contents.items()) + f"{record},,\n"
    directory.mkdir(parents=True, exist_ok=True)
    wheel = directory / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in contents.items():
            archive.writestr(path, text)
    return wheel


class TinyIndexes:
    """Each folder under `root` is an index. Those under `private/` want a password."""

    user, password = "reader", "s3cr3t/t0ken"

    def __init__(self, root):
        self.root = root
        self.requests = []
        self.stalled = threading.Event()  # set when a request reaches `stall/`, which never answers
        self._closing = threading.Event()
        indexes = self

        class Handler(SimpleHTTPRequestHandler):
            def __init__(self, *args):
                super().__init__(*args, directory=root)

            def send_head(self):
                indexes.requests.append(self.path)
                expected = "Basic " + base64.b64encode(f"{indexes.user}:{indexes.password}".encode()).decode()
                if self.path.startswith("/stall/"):
                    indexes.stalled.set()
                    indexes._closing.wait()
                    return None
                if self.path.startswith("/private/") and self.headers["Authorization"] != expected:
                    return self.send_error(401)
                return super().send_head()

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *args: None  # uv hangs up on files that it has seen enough of
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, index, name, version, **contents):
        return write_wheel(self.root / index / name, name, version, **contents)

    def url(self, path, credentials=""):
        return f"http://{credentials}127.0.0.1:{self._server.server_port}/{path}"

    def close(self):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()


def installed(environment):
    """The version of each distribution in an environment."""
    [site] = environment.python.parents[1].glob("lib/python*/site-packages")
    return {each.name: each.version for each in metadata.distributions(path=[str(site)])}


def evaluate(environment, code):
    """What `code` prints in an environment."""
    done = subprocess.run([environment.python, "-B", "-c", code], capture_output=True, text=True, cwd="/", check=True)
    return done.stdout.strip()
