"""`--cuda`: the CPU's update, and runs that resume on either device."""

import copy

import numpy as np
import pytest
import torch
from support import assert_same_run, random_problem, train

import rs_sac_continuous as rs
import sac_baselines as baselines

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def gradients(module, agent, batch, noise, args):
    """The logs and gradients of six updates, since a compiled call may change once it is warm."""
    device, results = "cuda" if args.cuda else "cpu", []
    agent, batch = copy.deepcopy(agent).to(device), module.Batch(*(x.to(device) for x in batch))
    function = module.compiled(module.gradients, args, {})
    for actor_too in 3 * [True, False]:
        logs = function(agent, batch, torch.stack([noise, -noise]).to(device), actor_too, args)
        logs |= {k: v.grad for k, v in agent.named_parameters() if v.grad is not None}
        results.append({name: value.cpu() for name, value in logs.items()})
        agent.zero_grad()
    return results


@pytest.mark.parametrize("method", ["rs", "sac", "sc"])
def test_compiled_gradients_are_the_cpus(method):
    # The devices draw different numbers, so the only candidates are Z's two ends.
    module, own = (rs, {"context_samples": 2}) if method == "rs" else (baselines, {"algo": method})
    own |= {"gamma": 0.9, "first_horizon": 100, "total_timesteps": 20_000}
    on_cpu, on_gpu = module.Args(**own, compile=False), module.Args(**own, cuda=True)
    agent, batch, noise = random_problem(module, on_cpu)
    agent.context = np.array([[-1.0], [1.0]]), [4]
    torch.compiler.reset()
    got, wanted = (gradients(module, agent, batch, noise, args) for args in (on_gpu, on_cpu))
    assert on_gpu.compile and wanted[0]["critics.q1.0.weight"].any()
    torch.testing.assert_close(got, wanted, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("method", ["rs", "pr"])
def test_run_resumes_exactly_and_moves_between_devices(method, capsys):
    gpu = {"cuda": True, "compile": True}
    assert train(method, "whole", **gpu).log_alpha.is_cuda
    train(method, total_timesteps=130, **gpu)
    train(method, resume=True, **gpu)
    assert_same_run("whole", "run")
    assert "eagerly" not in capsys.readouterr().out
    assert train(method, resume=True, total_timesteps=170).updates == 71
    assert train(method, resume=True, total_timesteps=180, cuda=True).updates == 81
