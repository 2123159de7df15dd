"""The `yarn-router` command. Whatever is slow to load is imported lazily, so that it starts quickly."""
