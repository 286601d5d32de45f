"""What a run finds: its tables, their schema, the findings and the verdict."""
