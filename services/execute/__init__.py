"""Execute: reads, with their credentials."""
