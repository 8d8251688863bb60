"""Building a graph, and the `App` that it compiles to."""
