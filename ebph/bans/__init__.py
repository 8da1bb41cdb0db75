"""Every automatic ban: who is spared, the queue, the limits and the events."""
