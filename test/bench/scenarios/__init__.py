"""A module for each group. A scenario yields its rows of the table; its docstring is printed."""
