"""OpenTelemetry tracing. A run is one trace, with a span for each delivery. Envelopes carry the root span's id."""

from collections.abc import Sequence
from importlib.util import find_spec

from interlock.contracts import events as e
from interlock.contracts.errors import InterlockError
from interlock.journal.store import Origin
from interlock.journal.subjects import NOBODY
from interlock.journal.watchers import Handled

if find_spec("opentelemetry") is None or not all(map(find_spec, ("opentelemetry.sdk", "opentelemetry.exporter"))):
    raise InterlockError("invalid_settings", "traces need an extra: install Interlock with [tracing]")

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator


class _Ids(RandomIdGenerator):
    """Generates random ids, except for a root span, which must get the ids that its child spans already refer to."""

    root: trace.SpanContext | None = None

    def generate_trace_id(self) -> int:
        return self.root.trace_id if self.root else super().generate_trace_id()

    def generate_span_id(self) -> int:
        return self.root.span_id if self.root else super().generate_span_id()


class Tracing:
    """A watcher that exports a span for each delivery over OTLP."""

    def __init__(self, service: str) -> None:
        self._ids = _Ids()
        # Attributes that are passed to `create` would override OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES.
        named = OTELResourceDetector().detect().attributes.get("service.name")
        resource = Resource.create({"service.name": named or service})
        self._provider = TracerProvider(resource=resource, id_generator=self._ids)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("interlock")

    def handled(self, handled: Handled) -> None:
        if handled.message is None or (envelope := handled.message.envelope).trace is None:
            return
        parent = TraceContextTextMapPropagator().extract({"traceparent": envelope.trace})
        queue, event, start_ns = handled.queue, handled.event, int(handled.started_at * 1e9)
        attributes = {"interlock.run": envelope.run, "interlock.step": getattr(event, "step", None) or ""}
        name = queue.stage if queue.pool == NOBODY else f"{queue.stage} {queue.pool}"
        span = self._tracer.start_span(name, parent, trace.SpanKind.CONSUMER, attributes, start_time=start_ns)
        codes = [each.failure.code for each in handled.events if isinstance(each, e.Failed | e.Rejected)]
        if codes or handled.ending == "set_aside":
            span.set_status(trace.StatusCode.ERROR, codes[0] if codes else handled.ending)
        span.end(start_ns + int(handled.seconds * 1e9))
        if isinstance(event, e.Submitted):
            # A run may last for weeks, so the root span is sent now and covers only the submission.
            self._ids.root = trace.get_current_span(parent).get_span_context()
            root = self._tracer.start_span("run", Context(), attributes=attributes, start_time=int(envelope.at * 1e9))
            self._ids.root = None
            root.end(max(start_ns, int(envelope.at * 1e9)))

    def stored(self, origin: Origin, events: Sequence[e.Event]) -> None:
        """Does nothing, because a delivery's span already covers the records that it stores."""

    def close(self) -> None:
        self._provider.shutdown()
