"""The cases and the worker process behind `python -m experiments.benchmarks`.

A worker may import another version of jmeta. The cases therefore use only names that the manual documents, and look
them up when they run.
"""
