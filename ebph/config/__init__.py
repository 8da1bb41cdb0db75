"""Reading the configuration: its YAML, the kinds of value, and the typed settings."""
