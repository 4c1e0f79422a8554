"""What a program means: its model, costs, statistics, lints and rewrites."""
