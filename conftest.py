"""Loads the plugin for plain `pytest checks`. A site's own fixtures go here."""

pytest_plugins = ["hpcvitals.plugin"]
