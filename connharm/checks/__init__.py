"""What stops a run before the fit."""
