"""The compiler's six passes. Each reads the same `Analysis` and yields findings, whatever the others found."""
