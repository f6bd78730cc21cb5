"""The step schema, and reading saved runs into it."""
