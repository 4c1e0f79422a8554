"""What the commands of a dry run cost, which bytes they touch, and how they depend on each other."""
