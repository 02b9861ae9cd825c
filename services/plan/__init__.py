"""Plan: order, branches, retries, tasks and budgets. The one stage that decides."""
