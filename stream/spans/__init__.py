"""Makes runs of OpenTelemetry traces."""
