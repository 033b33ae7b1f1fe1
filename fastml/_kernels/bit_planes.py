"""A scan of all signatures that counts common bits for a whole vector of rows at once.

A block has one plane for each bit of the signature, with that bit of each of its rows. The bits in
which a row differs from a probe number |probe| + |row| - 2 |common|, so only the planes of the
probe's ones are added. Counts are bit-sliced too, and added by carry-save adders (Harley and Seal).
The rows of a block have much the same norm, so one least count picks those worth scoring.
"""

from typing import NamedTuple

from fastml._kernels.collect import Visibility
from fastml._kernels.hash_tables import WORDS, estimate
from fastml._kernels.shortlist import key_of
from fastml._kernels.signatures import BITS
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    Vector,
    bits,
    lanes,
    load,
    lowest_bit,
    maximum,
    minimum,
    popcount,
    select,
    store,
    unsigned,
    zeros,
)

# The 64-bit words in a plane, on every target, and the rows of a block.
PLANE = 16
BLOCK = 64 * PLANE
# After the bits come the binary digits of each row's number of zeros, and then an empty plane.
DIGITS = 10
N_PLANES = BITS + 1 + DIGITS + 1
_HALF_ZEROS = BITS + 1


class Planes(NamedTuple):
    words: Array  # by block, plane and word
    rows: Array  # by block and place
    norms: Array  # likewise, and ascending in each block


class Hits(NamedTuple):
    """Each probe's keys under its limit, in no order."""

    keys: Output
    counts: Output
    limits: Output


class Picks(NamedTuple):
    """Where the planes of each probe's ones start in a block, and then the empty one."""

    offsets: Output
    counts: Output


@kernel
def transpose(signatures: Array, rows: Array, square: Output, out: Output) -> None:
    """Fill blocks with these rows. `out` comes as zeros."""
    for first in range(0, len(rows), 64):
        block, at = out[first // BLOCK], first % BLOCK // 64
        for word in range(WORDS + 1):
            for i in range(64):
                own = signatures[rows[minimum(first + i, len(rows) - 1)]]
                square[i] = own[word] if word < WORDS else BITS - _ones(own)
            _transpose_square(square)
            for bit in range(64 if word < WORDS else DIGITS):
                block[64 * word + bit, at] = square[bit]


@helper
def _ones(signature: Array) -> int:
    total = 0
    for word in range(WORDS):
        total += popcount(signature[word])
    return total


@helper
def _transpose_square(square: Output) -> None:
    """Swap the off-diagonal quarters of 64 x 64 bits, then theirs, and so on."""
    size, mask = 32, 0xFFFFFFFF
    while size:
        for pair in range(32):
            i = unsigned(pair + (pair & -size))
            swapped = ((square[i] >> size) ^ square[i + unsigned(size)]) & mask
            square[i] ^= swapped << size
            square[i + unsigned(size)] ^= swapped
        size >>= 1
        mask ^= mask << size


@kernel
def pick_planes(signatures: Array, picks: Picks) -> None:
    for p in range(len(signatures)):
        count = 0
        for word in range(WORDS):
            ones = signatures[p, word]
            while ones:
                picks.offsets[p, count] = (64 * word + lowest_bit(ones)) * PLANE
                ones, count = ones & (ones - 1), count + 1
        picks.counts[p] = count
        for i in range(count, minimum(count + 16, BITS)):
            picks.offsets[p, i] = (N_PLANES - 1) * PLANE


class Scan(NamedTuple):
    planes: Planes
    shown: Visibility
    norms: Array  # of the probes
    picks: Picks
    cosines: Array
    hits: Hits
    digits: Output  # scratch, by digit and word


@kernel
def scan_blocks(job: Scan, start: int, stop: int) -> int:
    """Return the next block, which is short of `stop` if the hits need thinning first."""
    for block in range(start, stop):
        is_full = False
        for p in range(len(job.hits.counts)):
            least = _least_count(job, block, p)
            if least <= BITS + 1:
                _count(job.planes.words[block], job.picks, p, least, job.digits)
                _score_marked(job, block, p)
                is_full |= job.hits.counts[p] + BLOCK > job.hits.keys.shape[1]
        if is_full:
            return block + 1
    return stop


@helper
def _least_count(job: Scan, block: int, p: int) -> int:
    """Return the least |common| + (half its zeros) of a row that could be under the limit."""
    own, (low, high) = (
        job.norms[p],
        (job.planes.norms[block, 0], job.planes.norms[block, BLOCK - 1]),
    )
    reach, size = 0, BITS  # rows with `reach` or more differing bits are too far
    while size:
        slope = own * job.cosines[minimum(reach + size - 1, BITS)]
        norm = minimum(maximum(slope * -0.5, low), high)
        is_near = norm * (norm + slope) - 1e-6 * norm * (norm + own) < job.hits.limits[p]
        reach, size = select(is_near, reach + size, reach), size >> 1
    return maximum(job.picks.counts[p] + BITS - reach + 1, 0) // 2 if reach else BITS + 2


@helper
def _add(a: Vector, b: Vector, c: Vector) -> tuple[Vector, Vector]:
    """Return the sum and the carry of three bits."""
    odd = a ^ b
    return odd ^ c, (a & b) | (odd & c)


@helper
def _add_four(block: Array, offsets: Array, i: int, at: int, ones: Vector, twos: Vector) -> tuple:
    j = unsigned(i)
    ones, a = _add(load(block, offsets[j] + at), load(block, offsets[unsigned(i + 1)] + at), ones)
    third, fourth = offsets[unsigned(i + 2)], offsets[unsigned(i + 3)]
    ones, b = _add(load(block, third + at), load(block, fourth + at), ones)
    twos, carry = _add(a, b, twos)
    return ones, twos, carry


@helper
def _carry_into(digits: Output, at: int, a: Vector, b: Vector) -> Vector:
    total, carry = _add(a, b, load(digits, at))
    store(digits, at, total)
    return carry


@helper
def _add_sixteen(
    block: Array, offsets: Array, i: int, at: int, ones: Vector, twos: Vector, digits: Output
) -> tuple:
    ones, twos, a = _add_four(block, offsets, i, at, ones, twos)
    ones, twos, b = _add_four(block, offsets, i + 4, at, ones, twos)
    eights = _carry_into(digits, 2 * PLANE + at, a, b)
    ones, twos, a = _add_four(block, offsets, i + 8, at, ones, twos)
    ones, twos, b = _add_four(block, offsets, i + 12, at, ones, twos)
    more = _carry_into(digits, 2 * PLANE + at, a, b)
    return ones, twos, _carry_into(digits, 3 * PLANE + at, eights, more)


@subroutine
def _count(block: Array, picks: Picks, p: int, least: int, digits: Output) -> None:
    """Mark the rows whose count is at least `least`, in the plane after the last digit."""
    offsets, none = picks.offsets[p], zeros(block)
    for at in range(0, PLANE, lanes(block)):
        for digit in range(DIGITS):
            store(digits, digit * PLANE + at, load(block, (_HALF_ZEROS + digit) * PLANE + at))
        ones, twos, earlier = load(digits, at), load(digits, PLANE + at), none
        for i in range(0, picks.counts[p], 16):
            ones, twos, carry = _add_sixteen(block, offsets, i, at, ones, twos, digits)
            if i & 16 == 0 and i + 16 < picks.counts[p]:  # two runs share one ripple
                earlier = carry
                continue
            carry, earlier = _carry_into(digits, 4 * PLANE + at, earlier, carry), none
            for digit in range(5, DIGITS):
                carry = _carry_into(digits, digit * PLANE + at, carry, none)
        store(digits, at, ones)
        store(digits, PLANE + at, twos)
        enough = ~none
        for digit in range(DIGITS):
            own, is_unset = load(digits, digit * PLANE + at), (least >> digit & 1) - 1
            enough = (own & enough) | ((own | enough) & is_unset)
        store(digits, DIGITS * PLANE + at, enough)


@helper
def _score_marked(job: Scan, block: int, p: int) -> None:
    hits, planes, marks, words = job.hits, job.planes, job.digits[DIGITS], 0
    for at in range(0, PLANE, lanes(marks)):
        words |= bits(load(marks, at) != 0) << at
    while words:
        word, words = lowest_bit(words), words & (words - 1)
        found = marks[word]
        while found:
            bit, found = lowest_bit(found), found & (found - 1)
            differing = job.picks.counts[p] + BITS - (planes.words[block, BITS, word] >> bit & 1)
            for digit in range(DIGITS):
                differing -= (job.digits[digit, word] >> bit & 1) << digit + 1
            row, norm = planes.rows[block, word * 64 + bit], planes.norms[block, word * 64 + bit]
            cosine = job.cosines[minimum(maximum(differing, 0), BITS)]  # whatever a file held
            score = estimate(norm, job.norms[p], cosine)
            if score < hits.limits[p] and row >= 0 and job.shown.shows(row):
                hits.keys[p, hits.counts[p]] = key_of(score, row)
                hits.counts[p] += 1
