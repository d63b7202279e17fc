"""Names that released migrations depend on. Nothing else belongs here."""
