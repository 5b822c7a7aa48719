"""The cells that every contender runs."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Workload:
    probe: str
    packages: dict[str, list[str]]
    variables: dict[str, list[str]] = field(default_factory=dict)
    apt: list[str] = field(default_factory=list)
    # The package whose version overrides another's pin.
    overridden: str | None = None

    def package_sets(self) -> list[list[str]]:
        return [[f"{name}=={version}" for name, version in pins.items()] for pins in _product(self.packages)]

    def variable_sets(self) -> list[dict[str, str]]:
        return _product(self.variables)


def _product(axes: dict[str, list[str]]) -> list[dict[str, str]]:
    return [dict(zip(axes, values)) for values in itertools.product(*axes.values())]


SMALL = Workload(
    probe="quadrants",
    packages={
        "quadrants": ["0.8.0", "1.0.2", "1.1.0", "1.2.0", "1.3.0", "1.3.3"],
        "numpy": ["2.2.6", "2.4.6"],
    },
    variables={"QD_DEBUG": ["0", "1"]},
)
GENESIS = Workload(
    probe="genesis",
    packages={
        "genesis-world": ["1.2.2"],
        "torch": ["2.9.1"],
        "quadrants": ["1.0.2", "1.1.0", "1.1.3", "1.2.0", "1.3.0", "1.3.3"],
    },
    apt=["libgl1", "libx11-6", "libxrender1"],
    overridden="quadrants",
)
