"""A checked graph as plain data: topology, loops and drawing."""
