"""The commands of `python -m fastml`.

Drivers choose kernels by the types and sizes of their data, so the cache is filled by rehearsal:
real calls on made-up data. A scene is one such piece of work, which any process can run.
"""
