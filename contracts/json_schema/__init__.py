"""JSON Schema: validation, defaults and formats."""
