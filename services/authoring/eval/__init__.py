"""`interlock eval`: labelled cases."""
