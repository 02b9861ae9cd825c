"""The name under which a process exports its spans."""

import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from interlock.services.host.observability.tracing import Tracing


@pytest.mark.parametrize(
    ("environment", "name"),
    [
        ({}, "interlock-plan"),
        ({"OTEL_SERVICE_NAME": "payables"}, "payables"),
        ({"OTEL_RESOURCE_ATTRIBUTES": "service.name=refunds"}, "refunds"),
    ],
)
def test_the_environment_can_name_the_service(environment, name, monkeypatch):
    names = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            attributes = request.resource_spans[0].resource.attributes
            names.extend(each.value.string_value for each in attributes if each.key == "service.name")
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        for variable in ("OTEL_SERVICE_NAME", "OTEL_RESOURCE_ATTRIBUTES"):
            monkeypatch.delenv(variable, raising=False)
        address = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        for variable, value in (environment | address).items():
            monkeypatch.setenv(variable, value)
        with closing(Tracing("interlock-plan")) as tracing:
            tracing._tracer.start_span("run").end()
    assert names == [name]
