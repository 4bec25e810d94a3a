"""Errors with a complete message for the user. The command line prints them without a traceback."""


class SumRankError(Exception):
    """The base of every error that this package raises on purpose."""


class InputError(SumRankError, ValueError):
    """A file, query or document is malformed, missing or past a limit."""


class RecipeError(SumRankError, ValueError):
    """A setting is unknown, invalid, or needs something that the chosen back end can't do."""


class ModelError(SumRankError):
    """A model can't be found or loaded, or isn't supported."""


class PartError(SumRankError):
    """A ranker, summarizer or other part broke its contract."""


class BackendError(SumRankError):
    """A server was down or too slow, or a model's answer was unusable."""


class RejectionError(BackendError):
    """A server is up, but rejected one of the prompts."""


class TrainingError(SumRankError):
    """Training stopped; the last good checkpoint stays."""
