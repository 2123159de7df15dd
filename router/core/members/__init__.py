"""One sub-cluster as a router sees it, and the ways to call it."""
