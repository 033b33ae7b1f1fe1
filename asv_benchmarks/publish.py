"""Write a race's rows into the table of docs/benchmarks.md, and draw the chart from that table."""

from pathlib import Path

from .workloads import WORKLOADS

DOCS = Path(__file__).parents[1] / "docs"
HEADER = (
    "| workload | fastml | best peer | x best peer | x scikit-learn | loss: fastml / best peer "
    "| peak MB: fastml / scikit-learn |\n" + "| --- " * 7 + "|\n"
)


def _cells(line):
    return line.strip("| \n").split(" | ")


def publish(lines):
    """Workloads that were not raced keep their rows."""
    before, _, rest = (DOCS / "benchmarks.md").read_text().partition(HEADER)
    table, _, after = rest.partition("\n\n")
    by_name = {_cells(line)[0]: line.strip() for line in [*table.splitlines(), *lines]}
    kept = [by_name[name] for name in WORKLOADS if name in by_name]
    (DOCS / "benchmarks.md").write_text(before + HEADER + "\n".join(kept) + "\n\n" + after)
    _draw([_cells(line) for line in kept])


def _draw(rows):
    import matplotlib.pyplot as plt

    families = {}
    for name, _, _, ratio, *_ in rows:
        families.setdefault(WORKLOADS[name].family, []).append(float(ratio.split()[0]))
    figure, ax = plt.subplots(figsize=(9, 4), layout="constrained")
    for family, ratios in families.items():
        colours = ["C3" if ratio < 1 else "C0" for ratio in ratios]
        ax.scatter(ratios, [family] * len(ratios), c=colours, alpha=0.55)
    ax.axvline(1, color="black", linewidth=1)
    ax.axvline(2, color="grey", linewidth=1, linestyle="--")
    ax.set(xscale="log", xlabel="times faster than the best peer; one dot for each workload")
    ticks = [1, 2, 5, 10, 20, 50, 100]
    ax.set_xticks(ticks, map(str, ticks))
    ax.invert_yaxis()
    figure.savefig(DOCS / "peers.png", dpi=90)
