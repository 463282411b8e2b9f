"""One module a method. Each has `run(trials, workspace)`, which returns an outcome a trial."""

METHODS = ("smuda", "cmda-ot", "decision", "source-only")
DEFAULT_METHOD = "smuda"
