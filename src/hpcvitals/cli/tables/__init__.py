"""The rows of each table that `hpcvitals show` prints."""
