"""The administrator's work on a whole journal: moving it, backing it up, and archiving its old runs."""
