"""The HTTP API, which serves the table of verbs to callers that hold a token."""
