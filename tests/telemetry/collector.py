"""A server on this machine that takes what the real clients of Langfuse and LangSmith send."""

import gzip
import json
import os
import socket
import threading
from contextlib import contextmanager
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit
from uuid import NAMESPACE_URL, uuid5

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def project_id(name):
    return str(uuid5(NAMESPACE_URL, name))


class Collector:
    def __init__(self):
        self.url, self.bodies = None, []
        self.spans, self.scores = [], []
        self.runs, self.feedback = {}, []
        self.is_open, self.refusal = threading.Event(), None
        self.is_open.set()

    def span(self, name):
        [found] = (span for span in self.spans if span["name"] == name)
        return found

    def run(self, name):
        [found] = (run for run in self.runs.values() if run.get("name") == name)
        return found

    def environment(self):
        return {
            "LANGFUSE_BASE_URL": self.url,
            "LANGFUSE_PUBLIC_KEY": "pk-test",
            "LANGFUSE_SECRET_KEY": "sk-test",
            "LANGSMITH_ENDPOINT": self.url,
            "LANGSMITH_API_KEY": "ls-test",
            "NO_PROXY": "*",
            "no_proxy": "*",
        }

    def take(self, url, headers, body):
        body = gzip.decompress(body) if headers.get("content-encoding") == "gzip" else body
        self.bodies.append(body)
        match url.path:
            case "/api/public/otel/v1/traces":
                self._take_spans(body)
                return 200, None
            case "/api/public/scores" | "/feedback" if not self.is_open.wait(60) or self.refusal:
                return self.refusal or 400, {}
            case "/api/public/scores":
                self.scores += json.loads(body)
                return 202, {"message": "Accepted"}
            case "/feedback":
                self.feedback.append(json.loads(body))
            case "/runs/multipart":
                self._take_parts(headers, body)
            case "/info":
                return 200, {"version": "0.13.0", "batch_ingest_config": _BATCHES}
            case "/sessions":  # As in LangSmith, a project comes to be with its first run.
                [name] = parse_qs(url.query)["name"]
                exists = any(run.get("session_name") == name for run in list(self.runs.values()))
                project = {"id": project_id(name), "name": name, "tenant_id": project_id("")}
                return 200, [project | {"reference_dataset_id": None}] * exists
            case _:
                return 404, {}
        return 200, {}

    def _take_spans(self, body):
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            for span in (span for scope in resource.scope_spans for span in scope.spans):
                self.spans.append({"name": span.name, "traceId": span.trace_id.hex(), "id": span.span_id.hex()})

    def _take_parts(self, headers, body):
        for part in message_from_bytes(f"Content-Type: {headers['content-type']}\n\n".encode() + body).get_payload():
            kind, id, *field = part.get_param("name", header="content-disposition").split(".")
            if kind == "feedback":
                self.feedback.append(json.loads(part.get_payload(decode=True)))
            elif not field:
                told = json.loads(part.get_payload(decode=True))
                self.runs.setdefault(id, {}).update({key: value for key, value in told.items() if value is not None})


_BATCHES = {
    "use_multipart_endpoint": True,
    "size_limit": 100,
    "size_limit_bytes": 20_000_000,
    "scale_up_qsize_trigger": 1000,
    "scale_up_nthreads_limit": 1,
    "scale_down_nempty_trigger": 4,
}


@contextmanager
def collecting(monkeypatch):
    """It is every client's default host meanwhile, and no name but this machine's can be looked up."""
    collector, look_up = Collector(), socket.getaddrinfo

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, reply = collector.take(urlsplit(self.path), self.headers, body)
            data = b"" if reply is None else json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("content-type", "application/json" if data else "application/x-protobuf")
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_POST

        def log_message(self, *message):
            pass

    def only_here(host, *arguments, **keywords):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            strangers.append(host)
            raise OSError(f"a test must not reach {host}")
        return look_up(host, *arguments, **keywords)

    server, strangers = ThreadingHTTPServer(("127.0.0.1", 0), Handler), []
    collector.url = f"http://127.0.0.1:{server.server_port}"
    for name in list(os.environ):
        if name.startswith(("LANGFUSE_", "LANGSMITH_", "LANGCHAIN_", "OTEL_")):
            monkeypatch.delenv(name)
    for name, value in collector.environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(socket, "getaddrinfo", only_here)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield collector
    finally:
        collector.is_open.set()
        server.shutdown()
        server.server_close()
    assert strangers == []
