"""Print how many SAC updates a second the matrix products alone would allow, on Hopper-v5's sizes.

python benchmarks/matrix_limit.py SIZE THREADS
"""

import sys
import timeit
from typing import Any

import torch
import tyro
from stopwatch import ROOT
from torch.utils._python_dispatch import TorchDispatchMode

sys.path.insert(0, str(ROOT))
import sac_baselines as sac


class Products(TorchDispatchMode):
    """Records the operands of each matrix product."""

    def __init__(self) -> None:
        super().__init__()
        self.operands: list[tuple[torch.Tensor, torch.Tensor]] = []

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if operator.__name__.split(".")[0] in ("mm", "bmm", "addmm", "baddbmm"):
            self.operands.append((args[-2].detach(), args[-1].detach()))
        return operator(*args, **kwargs or {})


def main(size: int, threads: int, /) -> None:
    args = sac.Args(hidden_size=size, batch_size=size, threads=threads, gamma=0.99)
    sac.set_up_torch(args)
    agent, buffer = sac.Agent(11, 3, args), sac.ReplayBuffer(1, 11, 3, "cpu")
    with Products() as products:
        sac.update(agent, buffer.unpack(torch.randn(size, sum(buffer.widths))), True, None, args)

    def multiply() -> None:
        for left, right in products.operands:
            torch.matmul(left, right)

    print(100 / min(timeit.repeat(multiply, number=100, repeat=8)))


if __name__ == "__main__":
    tyro.cli(main)
