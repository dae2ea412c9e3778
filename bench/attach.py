#!/usr/bin/env python3
"""Attaches to loaded servers and leaves them again, at random moments, and checks every reply meanwhile.

It prints the longest time that an attach held each server, and the server's rate before and after,
which is the best of three. One attach in ten is killed at a random moment.
The servers listen on loopback or on a socket file.
Needs the Debian packages redis-server, nginx-light and postgresql, and `cargo build --release`.
Exits with 1 after a crash, a hang or a wrong reply, or if an attach held a server for 50 ms.
"""

import argparse
import os
import random
import re
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
MAX_HELD_MS = 50
REPLY_SECONDS = 10
PAGE = b"memline " * 500
NGINX = """daemon off; master_process off; pid {0}/pid; error_log {0}/log; events {{}}
http {{ access_log off; keepalive_requests 1000000000; server {{ listen 127.0.0.1:{1}; root {0}; }} }}"""
SERVICE = """
import http.server, json, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        words = json.loads(json.dumps(["memline "] * 500))
        self.send_response(200), self.end_headers(), self.wfile.write("".join(words).encode())
    def log_message(self, *arguments): pass
http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""

# Makes the request with this number, and raises an exception unless the reply is right.
Ask = Callable[[int], None]
# Starts a server in a folder, and gives the processes to attach to and the way to load it.
Server = Callable[[Path], AbstractContextManager[tuple[list[int], Ask]]]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def exchange(port: int, request: bytes) -> bytes:
    with socket.create_connection(("127.0.0.1", port), REPLY_SECONDS) as connection:
        connection.sendall(request)
        return connection.makefile("rb").read()


def require(holds: bool, reply: object) -> None:
    if not holds:
        raise ValueError(f"wrong reply: {reply!r:.200}")


def fetch_page(port: int) -> None:
    reply = exchange(port, b"GET /page HTTP/1.0\r\n\r\n")
    require(reply.endswith(b"\r\n\r\n" + PAGE), reply)


@contextmanager
def running(command: list[str], user: str | None = None) -> Iterator[subprocess.Popen[bytes]]:
    pipes = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipes, stdout=pipes, stderr=subprocess.DEVNULL, user=user, cwd="/"
    ) as server:
        try:
            time.sleep(1)
            yield server
            require(server.poll() is None, f"{command[0]} ended with {server.returncode}")
        finally:
            server.terminate()


@contextmanager
def redis(folder: Path) -> Iterator[tuple[list[int], Ask]]:
    port = free_port()

    def ask(number: int) -> None:
        value = b"x" * (number % 900 + 1)
        reply = exchange(port, b"SET k%d %s\r\nGET k%d\r\nQUIT\r\n" % (number % 999, value, number % 999))
        require(reply == b"+OK\r\n$%d\r\n%s\r\n+OK\r\n" % (len(value), value), reply)

    options = ["--bind", "127.0.0.1", "--port", str(port), "--dir", str(folder), "--logfile", "log"]
    with running(["redis-server", *options, "--save", "1 1"]) as server:
        yield [server.pid], ask


@contextmanager
def nginx(folder: Path) -> Iterator[tuple[list[int], Ask]]:
    port = free_port()
    (folder / "page").write_bytes(PAGE)
    (folder / "conf").write_text(NGINX.format(folder, port))
    with running(["/usr/sbin/nginx", "-c", str(folder / "conf")]) as server:
        yield [server.pid], lambda _: fetch_page(port)


@contextmanager
def postgresql(folder: Path) -> Iterator[tuple[list[int], Ask]]:
    programs, user = max(Path("/usr/lib/postgresql").glob("*/bin")), "postgres" if os.geteuid() == 0 else None
    folder.chmod(0o777)
    data = str(folder / "data")
    subprocess.check_output(
        [programs / "initdb", "--auth=trust", "--no-sync", "-U", "me", data], user=user, cwd="/"
    )
    client = [str(programs / "psql"), "-qtAX", "-h", str(folder), "-U", "me", "postgres"]
    command = [str(programs / "postgres"), "-D", data, "-k", str(folder), "-c", "listen_addresses="]
    with running(command, user) as server, running(client) as session:

        def answer(query: str) -> int:
            assert session.stdin and session.stdout
            session.stdin.write(f"{query};\n".encode())
            session.stdin.flush()
            return int(session.stdout.readline())

        def ask(number: int) -> None:
            count = number % 2000 + 1
            query = f"select count(distinct md5(n::text)) from generate_series(1, {count}) n"
            # A new connection is a new child of the server.
            reply = answer(query) if number % 20 else int(subprocess.check_output([*client, "-c", query]))
            require(reply == count, reply)

        yield [server.pid, answer("select pg_backend_pid()")], ask


@contextmanager
def python(folder: Path) -> Iterator[tuple[list[int], Ask]]:
    port = free_port()
    with running(["/usr/bin/python3", "-c", SERVICE, str(port)]) as server:
        yield [server.pid], lambda _: fetch_page(port)


@contextmanager
def forker(folder: Path) -> Iterator[tuple[list[int], Ask]]:
    program = str(folder / "forker")
    subprocess.check_call(
        ["cc", "-O2", "-pthread", HERE.parent / "crates/cli/tests/programs/busy_forker.c", "-o", program]
    )
    with running([program, "2"]) as server:
        yield (
            [server.pid],
            lambda _: require(server.stdout is not None and server.stdout.read(1) == b"\n", "the end"),
        )


SERVERS: dict[str, Server] = {
    server.__name__: server for server in (redis, nginx, postgresql, python, forker)
}


class Load(threading.Thread):
    """Makes one request after another, until one fails or it is told to stop."""

    def __init__(self, ask: Ask) -> None:
        super().__init__(daemon=True)
        self.ask, self.count, self.is_wanted = ask, 0, True

    def run(self) -> None:
        while self.is_wanted:
            self.ask(self.count)
            self.count += 1

    def rate(self) -> float:
        """The most requests in a second, of three."""
        counts = [self.count]
        for _ in range(3):
            time.sleep(1)
            counts.append(self.count)
        return max(later - earlier for earlier, later in zip(counts, counts[1:], strict=False))


def attach_once(memline: str, pid: int, folder: Path, is_killed: bool) -> float | None:
    """Attaches and leaves, and returns how long the attach held the server, in milliseconds."""
    command = [memline, "attach", str(pid), "--overwrite", "-o", str(folder / "profile"), "--no-symbols"]
    with subprocess.Popen(
        [*command, f"--duration={random.randint(1, 60)}ms"], stderr=subprocess.PIPE, text=True
    ) as tool:
        if is_killed:
            time.sleep(random.uniform(0, 0.08))
            tool.send_signal(signal.SIGKILL)
            tool.communicate(timeout=60)
            return None
        said = tool.communicate(timeout=60)[1]
    held = re.search(r"held for ([\d.]+) (m?s)", said)
    if tool.returncode != 0 or not held:
        raise ValueError(said)
    return float(held[1]) * (1 if held[2] == "ms" else 1000)


def try_server(memline: str, name: str, count: int) -> bool:
    with tempfile.TemporaryDirectory() as scratch, SERVERS[name](Path(scratch)) as (pids, ask):
        load = Load(ask)
        load.start()
        before, times = load.rate(), []
        for number in range(count):
            time.sleep(random.uniform(0, 0.01))
            is_killed = number % 10 == 3 and number + len(pids) < count
            times.append(attach_once(memline, pids[number % len(pids)], Path(scratch), is_killed))
        after, is_right = load.rate(), load.is_alive()
        load.is_wanted = False
        load.join(REPLY_SECONDS)
    held = [time for time in times if time is not None]
    figures = f"{statistics.median(held):.0f} ms | {max(held):.0f} ms | {after / before:.2f} | {load.count:,}"
    print(f"| {name} | {figures} |", flush=True)
    return is_right and after > 0 and max(held) < MAX_HELD_MS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memline", type=Path, default=HERE.parent / "target/release/memline")
    parser.add_argument("--count", type=int, default=500, help="attaches for each server")
    parser.add_argument("--servers", default=",".join(SERVERS))
    arguments = parser.parse_args()
    print("| Server | Held, median | Held, longest | Rate after / before | Replies |\n|---|---|---|---|---|")
    memline = str(arguments.memline.resolve())
    sys.exit(
        0 if all([try_server(memline, name, arguments.count) for name in arguments.servers.split(",")]) else 1
    )


if __name__ == "__main__":
    main()
