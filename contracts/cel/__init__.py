"""CEL expressions and templates: parsing, evaluation, and operations by value."""
