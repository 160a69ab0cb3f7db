"""A module for each group. A scenario yields the rows of its table, under its docstring."""
