"""What stops a run before the fit. `screening` runs the checks that compare scans."""
