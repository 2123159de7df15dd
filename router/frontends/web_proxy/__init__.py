"""The web proxy: /proxy/ID/PATH leads to an application's master, or to its history page."""
