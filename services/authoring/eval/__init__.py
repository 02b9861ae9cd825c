"""`interlock eval`: runs a spec on labelled cases, and grades its outputs."""
