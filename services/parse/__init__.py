"""Parse: text to a document with source positions."""
