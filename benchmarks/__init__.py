"""Generated clusters, and the timings that `make bench` prints."""
