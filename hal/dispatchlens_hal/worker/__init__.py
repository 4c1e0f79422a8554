"""The subprocess in which everything executes, and its handle."""
