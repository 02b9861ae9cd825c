"""Example projects. `interlock init` and `interlock demo` copy from here."""
