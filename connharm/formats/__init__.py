"""Reading single files. Which files to read is the business of `connharm.bids`.

`registry` reads a connectome of any format, through `text`, `mat`, `graphml` or `binary`.
`sheets` and `nodes` read tables. All text is split into cells and numbers by `delimited`.
"""
