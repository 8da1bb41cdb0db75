"""Running captured packets through the filter, with the stages of floods and signatures."""
