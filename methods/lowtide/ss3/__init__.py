"""SS3, the text classifier of Burdisso, Errecalde and Montes-y-Gómez (2019)."""

from lowtide.ss3.model import Model

__all__ = ["Model"]
