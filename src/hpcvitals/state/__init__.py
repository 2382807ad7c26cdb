"""What scheduled runs remember."""
