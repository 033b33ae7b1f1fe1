"""Plain functions over arrays that allocate, run the outer loops and hand blocks to the pool."""
