"""The error that reaches users as a message."""


class ExtenderError(Exception):
    """Something that the user can put right. Commands print it without a traceback and exit with status 2."""
