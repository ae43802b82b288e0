"""The matrices that training reads: in memory, in batches, on disk, and saved to files."""
