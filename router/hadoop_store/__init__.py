"""Hadoop's own federation store: reading it, and importing what it holds."""
