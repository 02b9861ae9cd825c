"""The plan stage, which alone decides what a run does next: order, branches, retries, tasks and budgets."""
