"""One file for each command. It declares the flags, turns them into a request, and prints the result."""
