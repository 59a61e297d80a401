"""Prints the spans in a folder of gzipped OTLP exports as JSON. Runs in the peers' environment."""

import gzip
import json
import sys
from pathlib import Path
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def plain(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [plain(each) for each in value.array_value.values]
    if kind == "kvlist_value":
        return {each.key: plain(each.value) for each in value.kvlist_value.values}
    return kind and getattr(value, kind)


if __name__ == "__main__":
    exports = (gzip.decompress(path.read_bytes()) for path in Path(sys.argv[1]).iterdir())
    spans = [
        {
            "trace_id": span.trace_id.hex(),
            "span_id": span.span_id.hex(),
            "parent_span_id": span.parent_span_id.hex() or None,
            "name": span.name,
            "start_time_ns": span.start_time_unix_nano,
            "end_time_ns": span.end_time_unix_nano,
            "attributes": {each.key: plain(each.value) for each in span.attributes},
        }
        for export in exports
        for resource in ExportTraceServiceRequest.FromString(export).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]
    print(json.dumps(sorted(spans, key=lambda span: span["start_time_ns"])))
