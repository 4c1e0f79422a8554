"""Says what to change in a program or its flags. Each piece of advice has a test in which IREE gains by it."""
