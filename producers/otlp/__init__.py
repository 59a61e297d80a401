"""OpenTelemetry spans, in any of their encodings, as events. Pure."""
