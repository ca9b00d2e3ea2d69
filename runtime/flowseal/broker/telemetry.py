"""Exports a span and two metrics for each call, if the policy asks. No argument, result, owner or
recipient is in them. The standard OTEL_* variables say where they go.
"""

import time
from collections.abc import Callable

from flowseal.messages.errors import UsageError

# Told each call's server, tool, outcome and seconds, under every policy and for every person.
call_watchers: set[Callable[[str, str, str, float], None]] = set()


class Telemetry:
    def __init__(self) -> None:
        try:
            from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
            from opentelemetry.sdk.metrics import MeterProvider
            from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
            from opentelemetry.sdk.resources import Resource
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import BatchSpanProcessor
        except ImportError:
            raise UsageError(
                "broker.telemetry needs OpenTelemetry. In the clone, run: pip install '.[otel]'"
            ) from None
        try:
            resource = Resource.create({"service.name": "flowseal"})
            spans = BatchSpanProcessor(OTLPSpanExporter(timeout=2))
            reader = PeriodicExportingMetricReader(OTLPMetricExporter(timeout=2))
            self._traces = TracerProvider(resource=resource, shutdown_on_exit=False)
            self._metrics = MeterProvider([reader], resource, shutdown_on_exit=False)
        except (ValueError, OSError) as error:
            raise UsageError(
                f"broker.telemetry cannot start with the broker's OTEL_* variables: {error}"
            ) from None
        self._traces.add_span_processor(spans)
        self._tracer, meter = (
            self._traces.get_tracer("flowseal"),
            self._metrics.get_meter("flowseal"),
        )
        self._calls = meter.create_counter("flowseal.calls")
        self._seconds = meter.create_histogram("flowseal.call.duration", unit="s")

    def record(self, server: str, call: str, outcome: str, began_ns: int) -> None:
        """`outcome` is "ok", "error", or the rule that blocked the call."""
        ended_ns = time.time_ns()
        facts = {"flowseal.server": server, "flowseal.call": call, "flowseal.outcome": outcome}
        self._tracer.start_span(f"{server}.{call}", attributes=facts, start_time=began_ns).end(
            ended_ns
        )
        self._calls.add(1, facts)
        self._seconds.record((ended_ns - began_ns) / 1e9, facts)

    def close(self) -> None:
        self._traces.shutdown()
        self._metrics.shutdown()
