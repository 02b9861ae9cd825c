"""The compiler's passes. Each reads the same `Analysis` and yields findings, even if another pass found errors."""
