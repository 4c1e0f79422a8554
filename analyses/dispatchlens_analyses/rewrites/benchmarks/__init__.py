"""Standalone benchmark modules: one for each executable and variant, with a function for each way it is dispatched.

`grouping` finds those ways, `files` writes a module for each group, and the three forms write its host code.
"""

from dispatchlens_analyses.rewrites.benchmarks.files import BenchmarkFile
from dispatchlens_analyses.rewrites.benchmarks.grouping import Benchmark
from dispatchlens_analyses.rewrites.benchmarks.listing import BenchmarkEntry, BenchmarkListing, SkippedSite
from dispatchlens_analyses.rewrites.benchmarks.planning import BenchmarkSet, as_written, plan_benchmarks

__all__ = [
    "Benchmark",
    "BenchmarkEntry",
    "BenchmarkFile",
    "BenchmarkListing",
    "BenchmarkSet",
    "SkippedSite",
    "as_written",
    "plan_benchmarks",
]
