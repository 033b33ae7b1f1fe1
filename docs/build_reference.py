"""Build the API reference from the docstrings: python docs/build_reference.py FOLDER"""

import pkgutil
import sys
from pathlib import Path

import pdoc

import fastml

found = [f"fastml.{module.name}" for module in pkgutil.iter_modules(fastml.__path__)]
modules = ["fastml", *(name for name in found if "._" not in name), "fastml.metrics.pairwise"]

# pdoc leaves out what a class inherits from a private base, which is most of its methods.
pdoc.doc.Class.own_members = property(
    lambda cls: [m for m in cls.members.values() if m.taken_from[0].startswith("fastml")]
)
pdoc.doc.Class.inherited_members = {}

pdoc.render.configure(docformat="numpy", show_source=False)
pdoc.pdoc(*modules, output_directory=Path(sys.argv[1]))
