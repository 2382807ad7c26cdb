"""The terminal summary, the HTML report, mail and metrics: all made from the results alone."""
