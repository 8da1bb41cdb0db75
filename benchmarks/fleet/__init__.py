"""The fleet: how soon a ban is in force elsewhere, catching up, and what it all costs."""
