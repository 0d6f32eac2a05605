"""Train RS-SAC's and SAC's trials, choose the best of each, and train those again."""

from typing import Any, NamedTuple

import pandas as pd

from envs_context import Inventory, Policy, require
from rs_tools.backtest import ledger
from rs_tools.backtest.adjusted_rule import ENV_ID, AdjustedRule
from rs_tools.backtest.base_stock import BaseStock, fit
from rs_tools.backtest.terms import Backtest
from rs_tools.runs.folder import read_config, read_policy
from rs_tools.sweep import pool
from rs_tools.sweep.jobs import Job
from rs_tools.sweep.trainers import command

# A few hundred days are soon learned by heart, so the networks are small and the actor is slow.
TRAINING = {"env_id": ENV_ID, "eval_episodes": 1, "hidden_size": 32, "policy_lr": 5e-5}
TRAINING |= {"policy_frequency": 1, "updates_per_step": 1, "q_lr": 1e-3, "early_updates": 0}
TRAINING |= {"target_entropy": -1}
RULE = ("level_rate", "weekday_rate", "cover")
ADVERSARY = {"context_radius": 0.1, "softmin_temperature": 0.1}


class Trial(NamedTuple):
    algo: str
    name: str
    flags: dict[str, Any]


def fitted_rule(backtest: Backtest, task: Inventory) -> BaseStock:
    """The rule that the folder's runs adjust; or, in a new folder, the best one before the test."""
    for path in sorted(backtest.out.glob("runs/*/config.json"))[:1]:
        saved = read_config(path.parent)["args"]["env_kwargs"]
        require(saved.keys() >= {*RULE}, f"{path.parent} adjusts no rule: give another --out")
        return BaseStock(task, *(saved[name] for name in RULE))
    return fit(task, task.span("before-test", task.end)[1])


def job(backtest: Backtest, rule: BaseStock, trial: Trial, period: str) -> Job:
    """A trial's run on one period. Both learners get the same task and settings."""
    out, shop, steps = backtest.out.absolute(), backtest.shop, backtest.total_timesteps
    run_dir = out / "runs" / (trial.name if period == "train" else f"{trial.name}_final")

    # Money is counted in what a served unit is worth, so that the currency changes no order.
    money = ("price", "unit_cost", "holding_cost", "lost_sale_cost")
    task = vars(shop) | {name: round(getattr(shop, name) / shop.worth, 9) for name in money}
    task |= {name: getattr(rule, name) for name in RULE}
    task |= {"series": out / "series.csv", "period": period}
    flags = TRAINING | trial.flags | {"run_dir": run_dir, "compile": backtest.compile}
    flags |= {"total_timesteps": steps, "learning_starts": steps // 8, "env_kwargs": task}
    flags |= {"gamma": round(0.5 ** (1 / (1 + shop.lead_time)), 4)}  # a half when an order comes
    return Job(run_dir, command(trial.algo, flags), {})


def learn(backtest: Backtest, rule: BaseStock) -> tuple[dict[str, Policy], pd.DataFrame]:
    """Each learner's policy, and the trials' validation profits. No test day is read."""
    task, adjusted = rule.task, AdjustedRule(rule)

    def train(trials: list[Trial], period: str) -> list[Policy]:
        jobs = [job(backtest, rule, trial, period) for trial in trials]
        pool.finish(jobs, Job.start, pool.cores())
        return [adjusted.ordering(read_policy(done.run_dir, adjusted)) for done in jobs]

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
