"""What operators watch: requests, gauges, `/metrics` and OTLP export."""
