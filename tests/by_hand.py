"""The networks again, one row at a time in float64 NumPy, as an independent calculation."""

import numpy as np
from scipy.stats import norm


def weights(module):
    return {name: value.double().numpy() for name, value in module.state_dict().items()}


def network(w, name, x):
    for layer in (f"{name}.0", f"{name}.3"):
        x = w[f"{layer}.weight"] @ x + w[f"{layer}.bias"]
        x = (x / np.sqrt(np.mean(x**2) + 1e-5)).clip(0)
    return w[f"{name}.6.weight"] @ x + w[f"{name}.6.bias"]


def policy(actor, observation, noise):
    w = weights(actor)
    x = (np.asarray(observation, float) - w["standardise.mean"]) / w["standardise.std"]
    mean, spread = np.split(network(w, "network", x), 2)
    std = np.exp(np.interp(np.tanh(spread), [-1, 1], [-5, 2]))
    raw = mean + std * np.asarray(noise, float)
    return np.tanh(raw), (norm.logpdf(raw, mean, std) - np.log(np.cosh(raw) ** -2 + 1e-6)).sum()


def both_q(critics, observation, action):
    w = weights(critics)
    x = (np.asarray(observation, float) - w["standardise.mean"]) / w["standardise.std"]
    x = np.append(x, np.asarray(action, float))
    return w["level"] + 10 * np.concatenate([network(w, name, x) for name in ("q1", "q2")])


def soft_value(agent, critics, observation, noise):
    action, log_prob = policy(agent.actor, observation, noise)
    return both_q(critics, observation, action).min() - agent.alpha.item() * log_prob


def target(batch, row, value, gamma):
    return batch.reward[row].item() + (0 if batch.terminated[row] else gamma * value)
