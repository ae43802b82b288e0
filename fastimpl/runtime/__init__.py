"""Plumbing that knows nothing about boosting: errors, threads, buffers and files."""
