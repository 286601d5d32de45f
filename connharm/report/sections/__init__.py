"""The sections of the group report, each made from whichever of its tables exist.

To add a figure or a table, write a function that yields a ``Chart`` or a ``listing`` from a result
table's rows, and name both in the parts of a ``Section``. ``group_page.SECTIONS`` orders those.
"""
