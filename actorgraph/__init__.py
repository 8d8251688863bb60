"""An actor runtime for stateful agent graphs, on trio."""
