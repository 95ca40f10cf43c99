class Error(Exception):
    """Anything that Regatta reports."""


class InputError(Error, ValueError):
    """A model, an array or an option that Regatta refuses."""


class RunError(Error, RuntimeError):
    """A run or a check that failed."""
