"""Sets figures against each other: two programs, two profiles, several backends, or a budget."""
