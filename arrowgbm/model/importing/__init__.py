"""Import of other libraries' models. Treelite parses the trees; `from_*` modules add what it omits."""

from arrowgbm.model.importing.assembly import import_model

__all__ = ["import_model"]
