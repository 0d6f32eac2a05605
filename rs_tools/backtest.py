"""Would a robust policy have served you better than the textbook ordering rule?

    python -m rs_tools.backtest sales.csv --column Bread --out bread

RS-SAC and SAC learn to adjust the rule. The first 60% of the series trains their trials, and the
next 20% chooses among them. The rule and the chosen trials are fitted to both periods. The last 20%
is the test: nothing is learned or chosen from it.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import pandas as pd
import tyro

import envs_context as envs
from envs_context import Inventory, Policy, require
from rs_tools import base_stock, cli, ledger, pool, traces
from rs_tools.adjusted_rule import ENV_ID, AdjustedRule
from rs_tools.base_stock import BaseStock
from rs_tools.jobs import Job, trainer
from rs_tools.run_folder import read_config, read_policy

SHORTEST, LONGEST = 56, 20_000
MARKER = "backtest.json"
# A few hundred days are soon learned by heart, so the networks are small and the actor is slow.
TRAINING = {"env-id": ENV_ID, "eval-episodes": 1, "hidden-size": 32, "policy-lr": 5e-5}
TRAINING |= {"policy-frequency": 1}
ADVERSARY = {"context-radius": 0.1, "softmin-temperature": 0.1}


class Trial(NamedTuple):
    algo: str
    name: str
    flags: dict[str, Any]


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

    source: Annotated[traces.Source, tyro.conf.arg(name="")]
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


def check_series(trace: traces.Trace, shop: Shop) -> None:
    values, unit = trace.values, trace.unit
    span = f"a backtest needs {SHORTEST} to {LONGEST:,} {unit}s"
    require(len(values) >= SHORTEST, f"the series is too short: {span}, not {len(values)}")
    require(len(values) <= LONGEST, f"the series is too long: {span}, not {len(values):,}")
    advice = "give --gaps zero if nothing was wanted then, or --gaps repeat if the record was lost"
    require(values.notna().all(), f"demand is unknown on {values.isna().sum()} {unit}s: {advice}")
    training = values.iloc[slice(*Inventory.span("train", len(values)))]
    require(training.any(), "the first 60% of the series, which is for training, has no demand")
    longest = min(len(training) // 4, 365)
    require(shop.lead_time <= longest, f"--lead-time must be at most {longest} for this series")


def claim(backtest: Backtest, series: str) -> None:
    """Take a new folder, or one that holds this very backtest, and put the clean series in it."""
    out = backtest.out
    settings = vars(backtest.shop) | {"betas": [*backtest.betas], "seed": backtest.seed}
    settings["total_timesteps"] = backtest.total_timesteps
    for name, text in ((MARKER, json.dumps(settings, indent=2)), ("series.csv", series)):
        same = not (out / name).exists() or (out / name).read_bytes() == text.encode()
        require(same, f"{out} holds a backtest with another {name}: give another --out")
        empty = not any(out.glob("[!.]*"))
        require(empty or (out / MARKER).exists(), f"{out} is in use: give another --out")
        out.mkdir(parents=True, exist_ok=True)
        with envs.replacing(out / name, "wb") as file:
            file.write(text.encode())


def orders_alone(run_dir: Path) -> bool:
    """Whether this is a trial saved by version 0.1, whose action is the order itself."""
    saved = (run_dir / "config.json").exists()
    return saved and read_config(run_dir)["args"]["env_id"] == "Inventory"


def job(backtest: Backtest, rule: BaseStock, trial: Trial, period: str) -> Job:
    """A trial's run on one period. Both learners get the same task and settings."""
    out, shop, steps = backtest.out.absolute(), backtest.shop, backtest.total_timesteps
    run_dir = out / "runs" / trial.name
    command = [*trainer(trial.algo), "--compile" if backtest.compile else "--no-compile"]
    if orders_alone(run_dir):  # it keeps its saved settings, and stands for both periods
        return Job(run_dir, [*command, f"--run-dir={run_dir}"], {})
    if period != "train":
        run_dir = run_dir.with_name(f"{trial.name}_final")

    # Money is counted in what a served unit is worth, so that the currency changes no order.
    money = ("price", "unit_cost", "holding_cost", "lost_sale_cost")
    task = vars(shop) | {name: round(getattr(shop, name) / shop.worth, 9) for name in money}
    task |= {name: getattr(rule, name) for name in ("level_rate", "weekday_rate", "cover")}
    task |= {"series": out / "series.csv", "period": period}
    flags = TRAINING | trial.flags | {"run-dir": run_dir}
    flags |= {"total-timesteps": steps, "learning-starts": steps // 8}
    flags |= {"gamma": round(0.5 ** (1 / (1 + shop.lead_time)), 4)}  # a half when an order comes
    command += [f"--{flag}={value}" for flag, value in flags.items()]
    command += ["--env-kwargs", *(str(word) for pair in task.items() for word in pair)]
    return Job(run_dir, command, {})


def learn(backtest: Backtest, rule: BaseStock) -> tuple[dict[str, Policy], pd.DataFrame]:
    """Each learner's policy, and the trials' validation profits. No test day is read."""
    task, adjusted = rule.task, AdjustedRule(rule)

    def ordering(run_dir: Path) -> Policy:
        if orders_alone(run_dir):
            return read_policy(run_dir, task)
        return adjusted.ordering(read_policy(run_dir, adjusted))

    def train(trials: list[Trial], period: str) -> list[Policy]:
        jobs = [job(backtest, rule, trial, period) for trial in trials]
        pool.finish(jobs, Job.start, pool.cores())
        return [ordering(done.run_dir) for done in jobs]

    def validation_profit(policy: Policy) -> float:
        book = ledger.keep(task, policy, task.span("validation", task.end)[1])
        return book.profit[book.period == "validation"].sum()

    betas = list(enumerate(dict.fromkeys(backtest.betas), backtest.seed))
    trials = [
        Trial("rs", f"rs-sac_beta={beta}", {"beta": beta, "seed": seed} | ADVERSARY)
        for seed, beta in betas
    ]
    trials += [Trial("sac", f"sac_seed={seed}", {"seed": seed}) for seed, _ in betas]
    table = pd.DataFrame({"policy": [t.algo for t in trials], "run": [t.name for t in trials]})
    table["validation_profit"] = [validation_profit(policy) for policy in train(trials, "train")]
    best = (table.validation_profit / task.unit).round(6).groupby(table.policy).idxmax()
    finals = train([trials[index] for index in best], "before-test")
    return dict(zip(best.index, finals, strict=True)), table.assign(chosen=table.index.isin(best))


def next_orders(backtest: Backtest, task: Inventory, policies: dict[str, Policy]) -> pd.DataFrame:
    rows = []
    for name, policy in policies.items():
        stock, order = ledger.next_order(task, policy, backtest.stock_on_hand, backtest.on_order)
        rows.append({"policy": name, "stock_on_hand": stock, "next_order": order})
    return pd.DataFrame(rows)


def verdict(summary: pd.DataFrame) -> str:
    """Who earned the most in the test period, whoever it is."""
    profits = summary[summary.period == "test"].set_index("policy").profit
    names = {"rs": "RS-SAC", "sac": "SAC", "base-stock": "the base-stock rule"}
    first, *others = profits.sort_values(ascending=False).index
    margins = (
        f"{profits[first] - profits[other]:,.2f} more than {names[other]}" for other in others
    )
    return f"In the test period, {names[first]} wins: it earned {' and '.join(margins)}."


def main(backtest: Annotated[Backtest, tyro.conf.arg(name="")]) -> None:
    check(backtest)
    trace, out = traces.read(backtest.source), backtest.out
    print(trace.summary, flush=True)
    check_series(trace, backtest.shop)
    claim(backtest, trace.csv())
    task = Inventory(str(out / "series.csv"), "all", **vars(backtest.shop))
    rule = base_stock.fit(task, task.span("before-test", task.end)[1])
    policies, tried = learn(backtest, rule)
    policies["base-stock"] = rule

    books = {
        name: ledger.keep(task, policy, task.end).set_axis(trace.values.index)
        for name, policy in policies.items()
    }
    daily = pd.concat(books, names=["policy", "time"]).reset_index()
    summary, orders = ledger.summarise(daily), next_orders(backtest, task, policies)
    tables = {"summary": summary, "ledger": daily, "trials": tried, "next_order": orders}
    for name, table in tables.items():
        with envs.replacing(out / f"{name}.csv") as file:
            table.to_csv(file, index=False, lineterminator="\n", float_format="%.12g")
    with envs.replacing(out / "backtest.png", "wb") as picture:
        ledger.plot(daily, backtest.source.column).savefig(picture, format="png", dpi=120)

    shown = summary.assign(fill_rate=100 * summary.fill_rate).rename(
        columns={"fill_rate": "fill %"}
    )
    whose = "each policy's own in the ledger" if backtest.stock_on_hand is None else "as given"
    print(
        shown.to_markdown(index=False, floatfmt=",.1f"),
        f"Chosen by validation profit: {' and '.join(tried.run[tried.chosen])}.",
        verdict(summary),
        f"The order to place at the close of the last {trace.unit} (--stock-on-hand: {whose}):",
        orders.to_markdown(index=False, floatfmt=",.2f"),
        f"The summary, daily ledger and plot are in {out}",
        sep="\n\n",
    )


if __name__ == "__main__":
    cli.run(main)
