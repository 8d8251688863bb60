"""The `actorgraph` command. Only it loads click and rich."""
