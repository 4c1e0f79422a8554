"""One model for every phase: functions, executables, exports and dispatch sites."""
