"""The packet filter: lists, rules, floods and signatures. Private."""
