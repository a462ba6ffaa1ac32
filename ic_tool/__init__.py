"""Calibrate a PyTorch checkpoint: the same file, with a better last layer.

The names in `__all__` are the public interface; the modules below are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ic_tool.core.errors import InputError
from ic_tool.version import VERSION as __version__  # noqa: N811

if TYPE_CHECKING:
    from ic_tool.commands.calibrate import calibrate
    from ic_tool.commands.evaluate import evaluate, reliability
    from ic_tool.commands.fold import fold
    from ic_tool.commands.inspect import inspect
    from ic_tool.commands.predict import predict
    from ic_tool.commands.settings import Settings

__all__ = [
    "InputError",
    "Settings",
    "__version__",
    "calibrate",
    "evaluate",
    "fold",
    "inspect",
    "predict",
    "reliability",
]

_HOMES = {"Settings": "settings", "reliability": "evaluate"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imported on first use, so that `ictool --help` need not wait for torch."""
        if name not in __all__:
            raise AttributeError(f"module 'ic_tool' has no attribute '{name}'")
        return getattr(import_module(f"ic_tool.commands.{_HOMES.get(name, name)}"), name)
