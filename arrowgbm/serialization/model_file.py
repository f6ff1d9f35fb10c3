"""Decodes a model file of any released format version."""

import json

from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.serialization import format_v2
from arrowgbm.serialization.container import read_signature
lazy from arrowgbm.serialization import format_v1

LATEST_VERSION = 2


def encode_ensemble(ensemble: Ensemble) -> bytes:
    return format_v2.encode_ensemble(ensemble)


def decode_ensemble(data: bytes) -> Ensemble:
    """Sizes are checked before they are used; `validate_ensemble` checks the contents."""
    version = read_signature(data).version
    if not 1 <= version <= LATEST_VERSION:
        hint = ": upgrade arrowgbm" if version else ""
        raise ValueError(
            f"it has format {version}, and this arrowgbm reads formats 1 to {LATEST_VERSION}{hint}"
        )
    try:
        return (format_v1 if version == 1 else format_v2).decode_ensemble(data)
    except (
        LookupError,
        AttributeError,
        TypeError,
        ArithmeticError,
        RecursionError,
        json.JSONDecodeError,
    ) as error:
        raise ValueError(f"its header does not fit its contents ({error!r})") from None
