"""What a backtest is asked: its flags, the shop's terms, and the checks on both."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from envs_context import Inventory, require
from rs_tools.traces.series import Series, Source

SHORTEST, LONGEST = 56, 20_000


@dataclass
class Shop:
    """Prices and costs are for one unit of the column."""

    price: float = 1.0
    """what a sale brings in"""
    unit_cost: float = 0.5
    """what goods cost; it is charged when they are sold or spoil"""
    holding_cost: float = 0.02
    """cost of keeping stock overnight"""
    lost_sale_cost: float = 0.1
    """cost of unserved demand, beyond the lost sale itself"""
    spoilage: float = 0.3
    """share of the leftovers that spoils each night"""
    lead_time: int = 0
    """days that an order takes, beyond the next morning"""

    @property
    def worth(self) -> float:
        """What serving a unit of demand gains over turning it away."""
        return self.price + self.lost_sale_cost - self.unit_cost


@dataclass
class Backtest:
    """Train RS-SAC and SAC on a demand series, and compare them with a base-stock rule."""

    source: Annotated[Source, tyro.conf.arg(name="")]
    out: Path
    """a new folder, or this backtest's own, whose training is then kept"""
    shop: Annotated[Shop, tyro.conf.arg(name="")] = field(default_factory=Shop)
    stock_on_hand: float | None = None
    """for the next order: stock left after the last day's sales (default: the ledger's)"""
    on_order: tuple[float, ...] | None = None
    """for the next order: the deliveries due on each of the next --lead-time mornings"""
    betas: tuple[float, ...] = (0.03, 0.1, 0.3)
    """RS-SAC's trials; SAC gets as many, with different seeds"""
    total_timesteps: int = 8_000
    """steps in each training run"""
    seed: int = 1
    """the first training seed"""
    compile: bool = True
    """compile the trainers' updates"""


def check(backtest: Backtest) -> None:
    shop, on_order = backtest.shop, backtest.on_order
    amounts = vars(shop) | {"stock_on_hand": backtest.stock_on_hand or 0, "seed": backtest.seed}
    for name, value in [*amounts.items(), *(("on_order", amount) for amount in on_order or ())]:
        require(0 <= value < 1e15, f"--{name.replace('_', '-')} must be 0 to 1e15, not {value}")
    require(shop.worth > 0, "at this --price and --unit-cost, no sale pays")
    require(shop.spoilage <= 1, f"--spoilage is a share from 0 to 1, not {shop.spoilage}")
    betas = backtest.betas
    require(betas and all(0 < beta <= 1 for beta in betas), "--betas must be above 0, up to 1")
    require(backtest.total_timesteps >= 100, "--total-timesteps must be at least 100")
    if backtest.stock_on_hand is not None or on_order is not None:
        require(backtest.stock_on_hand is not None, "--on-order needs --stock-on-hand")
        advice = f"--on-order needs {shop.lead_time} amounts, one for each day of --lead-time"
        require(len(on_order or ()) == shop.lead_time, advice)


def check_series(series: Series, shop: Shop) -> None:
    values, unit = series.values, series.unit
    span = f"a backtest needs {SHORTEST} to {LONGEST:,} {unit}s"
    require(len(values) >= SHORTEST, f"the series is too short: {span}, not {len(values)}")
    require(len(values) <= LONGEST, f"the series is too long: {span}, not {len(values):,}")
    advice = "give --gaps zero if nothing was wanted then, or --gaps repeat if the record was lost"
    require(values.notna().all(), f"demand is unknown on {values.isna().sum()} {unit}s: {advice}")
    training = values.iloc[slice(*Inventory.span("train", len(values)))]
    require(training.any(), "the first 60% of the series, which is for training, has no demand")
    longest = min(len(training) // 4, 365)
    require(shop.lead_time <= longest, f"--lead-time must be at most {longest} for this series")
