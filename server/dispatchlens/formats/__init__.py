"""The files that other tools read or write: JSON, saved profiles, SARIF, Perfetto and those of iree-profile."""
