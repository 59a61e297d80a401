"""The OTLP receiver and the recording proxy."""
