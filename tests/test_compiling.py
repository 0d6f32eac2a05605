"""Compiled gradients: the same run as without, and code that suits the machine."""

import pytest
import torch
from support import assert_same_run, checkpoint, train

import rs_sac_continuous as rs


@pytest.mark.parametrize("method", ["rs", "pr", "sc"])
def test_compiled_run_equals_eager(method, capsys):
    every = {"policy_frequency": 2 if method == "rs" else 1}  # 1 compiles only one kind of update
    for name in ("compiled", "eager"):
        train(method, name, total_timesteps=112, compile=name == "compiled", **every)
    assert "eagerly" not in capsys.readouterr().out
    for part in ("agent", "losses"):
        pair = (checkpoint(name)[part] for name in ("compiled", "eager"))
        torch.testing.assert_close(*pair, rtol=1e-3, atol=1e-4)


def test_compiled_run_resumes_exactly_and_its_checkpoint_loads_eagerly(capsys):
    train(run_dir="whole", compile=True)
    train(total_timesteps=130, compile=True)
    train(resume=True, compile=True)
    assert_same_run("whole", "run")
    assert train(resume=True, total_timesteps=170).updates == 71
    output = capsys.readouterr().out
    assert "Resuming at step 130." in output and "eagerly" not in output


def test_machines_that_share_a_cache_each_get_their_own_code(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    ours, libraries = dict(torch.cpu.get_capabilities()), []
    for features in (ours, ours, ours | {"an_extension_that_ours_lacks": True}):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda features=features: features)
        torch.compiler.reset()
        assert rs.compiled(lambda x: 2 * x, rs.Args(), {})(torch.ones(64)).sum() == 128
        libraries.append(len(list(tmp_path.rglob("*.so"))))
    assert 0 < libraries[0] == libraries[1] < libraries[2]
