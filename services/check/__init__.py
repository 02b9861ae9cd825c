"""The `check` stage, which is the compiler. It runs six passes over a parsed spec, and lowers the spec to the IR."""
