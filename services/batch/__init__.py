"""`interlock run --each`: checks every row of a file, and then starts a run for each."""
