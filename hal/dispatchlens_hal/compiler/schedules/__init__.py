"""The schedules. Each has a `choose`, which returns a step of the plan, and an `apply`, which builds its loops."""
