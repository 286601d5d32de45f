"""What every layer runs on: workers, blocks, arrays on disk, compiled code and files."""
