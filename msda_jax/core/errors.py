"""The one exception that callers need to catch."""


class InputError(ValueError):
    """Bad data, settings or files. The message names the cause and, where known, the way out."""
