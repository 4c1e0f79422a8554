"""The errors for text that does not say what it should."""


class MalformedError(ValueError):
    """Says that text which should be a type, an attribute or an op's operands is not."""


class UnreadableOpError(MalformedError):
    """Says that the tokens of an op do not fit its syntax.

    `token` is the position of the first token that does not fit, or None if the op ends too early.
    """

    def __init__(self, message: str, token: int | None) -> None:
        super().__init__(message)
        self.token = token
