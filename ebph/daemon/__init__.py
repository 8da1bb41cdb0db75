"""Private: configuration, the API server, the logs and the wiring between them."""
