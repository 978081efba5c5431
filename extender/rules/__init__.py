"""The rule types. Each is a model of its keys in a policy, with what it does; none does I/O.

To add one, put a module in filters/, scores/ or costs/ with a class whose `type` is a Literal.
"""

import importlib
import pkgutil
from typing import Any, get_origin


def types_in(package: str) -> list[Any]:
    """The rule types that the modules of a subpackage define."""
    parent = importlib.import_module(f"{__name__}.{package}")
    modules = [
        importlib.import_module(f"{parent.__name__}.{each.name}") for each in pkgutil.iter_modules(parent.__path__)
    ]
    return [
        value
        for module in modules
        for value in vars(module).values()
        if getattr(value, "__module__", None) == module.__name__
        and get_origin(getattr(value, "__annotations__", {}).get("type"))
    ]
