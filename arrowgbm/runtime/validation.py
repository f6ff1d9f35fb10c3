"""A one-line check for untrusted data, such as the contents of a model file."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)
