"""Files that hold all scans of a study: arrays of NumPy and MATLAB, and wide tables."""
