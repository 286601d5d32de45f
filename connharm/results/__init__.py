"""What a run finds: its tables, their dictionaries, the findings and the verdict."""
