"""Where the servers are (the environment) and what the study decides (one TOML file)."""

from .connections import Connections
from .study import Study, load_settings, load_study

__all__ = ["Connections", "Study", "load_settings", "load_study"]
