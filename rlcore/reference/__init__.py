"""Plain NumPy twins of the compiled kernels.

They are the oracle for the tests and the baseline for the benchmarks. They use no compiled
part of rlcore, and nothing else in rlcore uses them.
"""
