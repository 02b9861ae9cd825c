"""The verify stage, which checks values, previews, receipts and a run's output against the spec."""
