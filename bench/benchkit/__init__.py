"""Runs the benchmarks and applications beside peers, and turns the results into tables and a chart."""
