"""One module a method. Each has `run(trials, workspace)`, which returns an outcome a trial."""

METHODS = ("auto", "smuda", "cmda-ot", "decision", "source-only")
DEFAULT_METHOD = "auto"
