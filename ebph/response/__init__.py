"""Acting on anomalies: delays, exec refusal, and banning the peer."""
