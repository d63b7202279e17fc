"""What DRF views share: the base view, parsers, serializer fields and errors."""
