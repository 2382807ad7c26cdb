"""Health checks for HPC batch clusters."""

__version__ = "0.1.0"
