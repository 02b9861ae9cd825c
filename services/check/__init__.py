"""Check: six passes over a parsed spec, and lowering to the IR."""
