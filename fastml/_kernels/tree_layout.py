"""How a node sends a row to a child. The children of a node are numbered in a run, after it.

A categorical column holds codes from 0. The key of a code is one more, and that of NaN is 0.
"""

# A threshold: values above it go right, and NaN goes to the side named.
MISSING_LEFT, MISSING_RIGHT = 0, 1
# A set of keys that go right: the bits of the node's detail, or the list that the detail points at.
SET_OF_BITS, SET_LISTED = 2, 3
# One child for each listed key. A row with any other key stays at the node.
MULTIWAY = 4

# A list is its length and then its keys, ascending. Keys from this one on are in no set of bits.
SET_BITS = 52
