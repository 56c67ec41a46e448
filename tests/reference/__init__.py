"""Slow, literal transcriptions of the papers: oracles for tests, and baselines for benchmarks."""
