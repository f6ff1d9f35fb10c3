"""Cython kernels. Importing this package selects the build for the CPU's instruction set."""

import os

try:
    from arrowgbm._kernels.runtime.cpu import get_supported_isas
except ModuleNotFoundError as error:
    raise ImportError(
        f"arrowgbm was imported from its source, {__path__[0]}, whose kernels are not built. Start Python in "
        "another directory, or build them in place with `pip install -e .`"
    ) from error

ISA = os.environ.get("ARROWGBM_ISA") or get_supported_isas()[-1]
if ISA not in get_supported_isas():
    raise ImportError(
        f"ARROWGBM_ISA is {ISA!r}, but this processor runs only {', '.join(get_supported_isas())}"
    )
__path__.append(os.path.join(__path__[0], ISA))
