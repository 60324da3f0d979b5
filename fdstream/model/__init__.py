"""What serves: the Fermi-Dirac fit, a fitted model and its file."""

from fdstream.model.model import Model, load

__all__ = ["Model", "load"]
