"""The packet filter: lists, rules, and what keeps them from locking anyone out. Private."""
