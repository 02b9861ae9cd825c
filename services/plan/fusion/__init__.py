"""Fusion, by which a planner calls the stages in its own process instead of writing to their queues.

`leases` holds the rules that make fusion safe in a crash, and `fuser` applies them to each decision. `local_stages`
makes the calls, `stretch` runs a series of reads as one loop, and `wiring` sets fusion up for a host.
"""
