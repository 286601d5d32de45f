"""The kinds of figure, drawn with matplotlib from plain frames."""
