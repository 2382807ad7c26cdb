"""The hpcvitals command."""
