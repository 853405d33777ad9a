"""Installs the peers. They need different versions of torch, so each gets an environment."""

import shutil
import subprocess
import sys
from pathlib import Path

# pyg-lib, which is PyG's fast sampler, is on conda-forge and not on PyPI.
CONDA_PACKAGES = {
    "pyg": ["pyg-lib=0.4.0=cpu*", "pytorch_geometric=2.7", "pytorch=*=cpu*", "pyarrow"],
    "dgl": ["pip"],
}
PIP_PACKAGES = {
    "dgl": ["dgl==2.1.0", "torch==2.2.1", "torchdata==0.7.1", "numpy<2", "pandas", "pyyaml", "pydantic", "setuptools"],
}
VERSIONED = {"pyg": ["torch_geometric", "pyg_lib"], "dgl": ["dgl"]}


def installed_python(name: str, folder: Path) -> Path:
    """The interpreter of environment `name`, which is made under `folder` unless it is there."""
    home = folder / name
    python, finished = home / "bin" / "python", home / "finished"
    if not finished.exists():
        if not shutil.which("micromamba"):
            sys.exit(f"installing the peers needs micromamba; put it on PATH, or pass --{name}-python")
        shutil.rmtree(home, ignore_errors=True)
        create = ["micromamba", "create", "--yes", "--prefix", home, "--channel", "conda-forge", "python=3.11"]
        subprocess.run([*create, *CONDA_PACKAGES[name]], check=True)
        if name in PIP_PACKAGES:
            subprocess.run([python, "-m", "pip", "install", *PIP_PACKAGES[name]], check=True)
        finished.touch()
    return python
