"""The six passes. Each turns the same analysis into findings, and none stops another."""
