"""The parse stage, which turns a spec's text into a document with source positions."""
