"""Events: their types, the logs, their history, forwarding and subscriptions."""
