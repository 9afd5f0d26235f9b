"""The example that `callstep demo` runs."""

MODULE = "callstep.demo.digits"
PIPELINE = "digits"  # the name of its pipeline
