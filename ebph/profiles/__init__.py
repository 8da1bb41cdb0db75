"""Private: the profile model, its storage and the response to anomalies."""
