"""The host runs any set of stages on either journal."""
