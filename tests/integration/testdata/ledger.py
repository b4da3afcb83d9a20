"""The service and the client of the data tests.

ledger.py serve sqlite|postgres   POST /N stores the row N, and answers with the release
ledger.py write [PAUSE]           posts rows for ever, and notes "N RELEASE" for each that was acknowledged
"""

import http.client
import http.server
import itertools
import socket
import sqlite3
import struct
import sys
import time


def sqlite():
    database = sqlite3.connect("file:/srv/disk/db/ledger.db?mode=rw", uri=True, isolation_level=None)
    return lambda sql: database.execute(sql).fetchall()


def postgres():
    """Speaks PostgreSQL's simple query protocol, since the host has no driver for it."""
    server = socket.socket(socket.AF_UNIX)
    server.connect("/run/postgresql/.s.PGSQL.5432")
    answers = server.makefile("rb")

    def exchange(kind, body):
        server.sendall(kind + struct.pack("!I", len(body) + 4) + body)
        failure = None
        while True:
            kind, length = struct.unpack("!cI", answers.read(5))
            body = answers.read(length - 4)
            if kind == b"E":
                failure = RuntimeError(body)
            elif kind == b"Z":
                break
        if failure:
            raise failure

    exchange(b"", struct.pack("!I", 3 << 16) + b"user\0postgres\0\0")
    return lambda sql: exchange(b"Q", sql.encode() + b"\0")


def serve(query):
    release, column = open("/etc/ledger.conf").read().split()

    class Ledger(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(f"SELECT {column} FROM ledger LIMIT 1")

        def do_POST(self):
            self.answer(f"INSERT INTO ledger ({column}) VALUES ({int(self.path[1:])})")

        def answer(self, sql):
            query(sql)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(release.encode())

        def log_request(self, code="-", size="-"):
            pass

    http.server.HTTPServer(("127.0.0.1", 8400), Ledger).serve_forever()


def write(pause="0.02"):
    for row in itertools.count(1):
        time.sleep(float(pause))
        try:
            service = http.client.HTTPConnection("127.0.0.1", 8400)
            service.request("POST", f"/{row}")
            answer = service.getresponse()
            if answer.status == 200 and (release := answer.read().decode()):
                print(row, release, flush=True)
        except (OSError, http.client.HTTPException):
            pass


if sys.argv[1] == "serve":
    serve({"sqlite": sqlite, "postgres": postgres}[sys.argv[2]]())
else:
    write(*sys.argv[2:])
