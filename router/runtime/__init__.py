"""Start-up: from settings to a running process."""
