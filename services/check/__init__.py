"""The check stage, which is the compiler: it runs six passes over a parsed spec, and lowers it to the IR."""
