"""What a data set, a case and a job are.

Only the standard library is loaded here, so that it adds nothing to a measured process.
"""

import hashlib
import math
from dataclasses import dataclass, field, replace
from typing import Any

# Narrow data shrinks by rows alone, so that it keeps its character.
_NARROW_FEATURES = 2000

# Enough entries for a warm-up to take the code paths of a large job.
_WARM_UP_ENTRIES = 300_000


@dataclass(frozen=True)
class Data:
    """A seeded matrix, how it is stored, and how many components are wanted of it."""

    rows: int
    shape: tuple[int, ...]
    """Of one row."""
    k: int
    kind: str = "dense"
    format: str = "zarr"
    dtype: str = "float32"
    chunks: tuple[int, ...] | None = None
    """Dimensions left out are whole. None is the writing library's default."""
    shard_rows: int | None = None
    codec: str = "zstd"
    density: float = 1.0
    rank: int = 256
    """Latent factors under the noise."""
    seed: int = 0

    @property
    def features(self) -> int:
        return math.prod(self.shape)

    @property
    def key(self) -> str:
        digest = hashlib.sha256(repr(self).encode()).hexdigest()[:8]
        return f"{self.kind}-{self.rows}x{self.features}-{digest}"

    def scaled(self, scale: float) -> "Data":
        """About `scale` times as many entries."""
        if scale == 1:
            return self
        across = 1 if self.features <= _NARROW_FEATURES else math.sqrt(scale)
        return replace(
            self,
            rows=max(4 * self.k, round(self.rows * scale / across)),
            shape=tuple(round(size * across ** (1 / len(self.shape))) for size in self.shape),
        )

    def tiny(self) -> "Data":
        return self.scaled(min(1, _WARM_UP_ENTRIES / (self.rows * self.features)))


@dataclass(frozen=True)
class Case:
    name: str
    data: Data
    contenders: tuple[str, ...]
    """Rows of `contenders.CONTENDERS`. `bigpca:gram` is `bigpca` held to one solver."""
    operation: str = "run"
    settings: dict[str, Any] = field(default_factory=dict)
    workers: int = 0
    """One-thread workers of a local cluster; 0 uses threads."""
    latency: float | None = None
    """Read from S3, with this many seconds added to each request."""
    remote_output: bool = False
    cold: bool = False
    huge: bool = False
    """Run once, and delete the data afterwards."""
    against: str | None = None
    """The case whose throughput this one is compared with."""


@dataclass(frozen=True)
class Job:
    """One run of one contender."""

    data: Data
    input: str
    output: str
    operation: str
    settings: dict[str, Any]
    model: str
    """A finished result, for the operations that start from one."""
    scheduler: str | None = None
    variant: str = ""
