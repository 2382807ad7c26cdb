"""Running a scheduler's commands, and keeping what they print."""
