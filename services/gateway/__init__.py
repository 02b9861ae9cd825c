"""The gateway: what a principal may ask of the journal, whichever way the request came."""
