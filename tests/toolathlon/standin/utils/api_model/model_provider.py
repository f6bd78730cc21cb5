"""Toolathlon's scheduler imports a module of this name, which is how we reach it."""
