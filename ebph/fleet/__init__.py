"""Sharing bans, training and incidents between hosts, over NATS JetStream."""
