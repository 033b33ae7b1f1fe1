"""Search by hashing for one probe, inside a kernel."""

import math
from typing import NamedTuple

from fastml._kernels.bit_planes import Scan, pick_planes, scan_blocks
from fastml._kernels.hash_tables import Plan, Probes, Scratch, Tables, search
from fastml._kernels.projecting import Projector
from fastml._kernels.shortlist import EMPTY, Shortlist
from fastml._kernels.signatures import signs
from fastml._runtime.kernel import helper
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import minimum, sqrt


class Hasher(NamedTuple):
    projector: Projector
    slots: Output  # and the norms: the same memory as the probes'
    norms: Output
    probes: Probes
    tables: Tables
    plan: Plan  # with no budget, for a scan
    scratch: Scratch
    scan: Scan

    @helper
    def fill(self, probe: Array, best: Shortlist) -> bool:
        self.norms[0] = sqrt(self.projector.project(probe))
        if self.norms[0] == math.inf:
            return False
        signs(self.projector.point, self.slots)
        if self.plan.budget:
            search(self.tables, self.scan.shown, self.probes, self.plan, self.scratch, best)
            kth = best.keys[0, minimum(self.plan.k, best.depth) - 1]
            return 4 * self.scratch.counts[0] >= self.plan.budget and kth != EMPTY
        hits = self.scan.hits
        pick_planes(self.probes.signatures, self.scan.picks)
        for block in range(len(self.scan.planes.words)):
            hits.counts[0], hits.limits[0] = 0, best.keys[0, best.depth - 1]
            scan_blocks(self.scan, block, block + 1)
            for key in hits.keys[0, : hits.counts[0]]:
                if key < best.keys[0, best.depth - 1]:
                    best.offer_key(0, key)
        return True
