"""Print how many SAC updates a second the matrix products alone would allow, on Hopper-v5's sizes.

python benchmarks/matrix_limit.py SIZE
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


def main(size: int, /) -> None:
    torch.set_num_threads(1)
    args = sac.Args(hidden_size=size, gamma=0.99, first_horizon=100, total_timesteps=10**6)
    agent = sac.Agent(11, 3, args)
    batch = sac.Batch(*(torch.rand(size, *shape) for shape in ([11], [3], [], [], [11])))
    with Products() as products:
        sac.gradients(agent, batch, torch.randn(2, size, 3), True, args)

    def multiply() -> None:
        for left, right in products.operands:
            torch.matmul(left, right)

    print(100 / min(timeit.repeat(multiply, number=100, repeat=8)))


if __name__ == "__main__":
    tyro.cli(main)
