"""The one evaluator of host code. Statistics, rewrites and the device each give it their own machine."""
