"""Workloads, timed across commits by asv and beside the peers by race.py."""
