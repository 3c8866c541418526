"""Histories and related tables: the public side. The curator holds the private people."""
