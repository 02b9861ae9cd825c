"""The gateway serves principals' requests, whether they come from the bus or from a client in this process."""
