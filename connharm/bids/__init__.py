"""Finding a run's inputs, and laying out its outputs, as BIDS does.

Scans are found in three steps: `datasets` finds the folders of people, `discovery` the connectome
files in them, and `selection` keeps one atlas and measure. `covariates` then joins to the scans the
rows that `participant_tables` finds for them. `derivatives` is the output folder.
"""
