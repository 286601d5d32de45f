"""What each table and column means."""
