"""`upgrade`, which moves a waiting or failed run to a new revision of its workflow.

`retracing` takes the new revision through the run's history, and `outcomes` checks each step on the way. `placement`
then says where the run stands in that revision. `handler` stores this as a request, and the plan stage carries it out
unless the run has moved meanwhile.
"""
