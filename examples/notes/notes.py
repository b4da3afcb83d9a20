"""A notes service on SQLite. Usage: notes.py DATABASE PORT

POST /notes stores the request's body, GET /notes lists the notes, and
GET /healthz answers only if the database has the columns that this program uses.
"""

import http.server
import json
import sqlite3
import sys

NOTE_LIMIT = 64 << 10
LIST = "SELECT id, body, written FROM notes ORDER BY id"
ADD = "INSERT INTO notes (body, written) VALUES (?, datetime('now'))"


class Notes(http.server.BaseHTTPRequestHandler):
    timeout = 10

    def do_GET(self):
        if self.path == "/notes":
            self.answer(lambda: [dict(row) for row in database.execute(LIST)])
        elif self.path == "/healthz":
            self.answer(lambda: database.execute(LIST + " LIMIT 0").fetchall())
        else:
            self.send_error(404)

    def do_POST(self):
        length = self.headers.get("Content-Length", "")
        if self.path != "/notes":
            self.send_error(404)
        elif not length.isdecimal() or int(length) > NOTE_LIMIT:
            self.send_error(400, "a note has at most 64 KiB")
        else:
            body = self.rfile.read(int(length)).decode(errors="replace")
            self.answer(lambda: {"id": database.execute(ADD, [body]).lastrowid})

    def answer(self, query):
        try:
            text = json.dumps(query()).encode() + b"\n"
        except sqlite3.Error as error:
            self.send_error(500, explain=str(error))
            return
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def log_request(self, code="-", size="-"):
        """nginx keeps the access log."""


# The migrations make the database, so a missing one is an error.
database = sqlite3.connect(f"file:{sys.argv[1]}?mode=rw", uri=True, isolation_level=None)
database.row_factory = sqlite3.Row
http.server.HTTPServer(("127.0.0.1", int(sys.argv[2])), Notes).serve_forever()
