"""A range of real servers, on which footprints meet ordinary life and harmless misuse."""
