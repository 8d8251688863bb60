"""State schemas, their fields and reducers, and applying an update."""
