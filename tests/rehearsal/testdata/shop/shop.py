"""Keeps orders in PostgreSQL, and counts requests in Redis."""

import contextlib
import http.server

import psycopg2
import redis


class Orders(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer("SELECT item FROM orders")

    def do_POST(self):
        item = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.answer("INSERT INTO orders (item) VALUES (%s) RETURNING id", item)

    def answer(self, query, *arguments):
        redis.Redis().incr("requests")
        with contextlib.closing(psycopg2.connect("dbname=shop")) as database, database, database.cursor() as cursor:
            cursor.execute(query, arguments)
            rows = cursor.fetchall()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(repr(rows).encode())


http.server.HTTPServer(("127.0.0.1", 8400), Orders).serve_forever()
