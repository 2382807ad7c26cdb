"""Looking inside the nodes: what to run there, and pure functions from its output to the model."""
