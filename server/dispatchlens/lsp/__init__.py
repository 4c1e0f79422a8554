"""The language server. Each feature is a module that registers its handlers."""
