"""Containers become columns, cuts and bins here."""
