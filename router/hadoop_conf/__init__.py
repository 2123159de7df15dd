"""Hadoop configuration directories: reading one as Hadoop does, and turning one into a client's of the router."""
