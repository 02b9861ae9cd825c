"""The commit stage, which is the only stage that applies effects, and the only one that signs attestations."""
