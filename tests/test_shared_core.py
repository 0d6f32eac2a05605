"""Each trainer carries the SAC core. These tests fail, with the diff, if the copies drift."""

import ast
import difflib
import re

import pytest
from support import ROOT

OWN_STATEMENT = re.compile(r"# (RS-SAC|DR-SAC|PR-SAC|SC-SAC|baselines)\b")


def shared_parts(text):
    """The source lines of each top-level definition, less the statements that one method owns."""
    lines, parts = text.splitlines(), {}
    for node in ast.parse(text).body[1:]:
        if isinstance(node, ast.Import | ast.ImportFrom):
            continue
        name = getattr(node, "name", None) or lines[node.lineno - 1].split(" = ")[0]
        first = min(n.lineno for n in [node, *getattr(node, "decorator_list", [])])
        keep = set(range(first, node.end_lineno + 1))
        for inner in ast.walk(node):
            if isinstance(inner, ast.stmt) and OWN_STATEMENT.search(lines[inner.lineno - 1]):
                keep -= set(range(inner.lineno, inner.end_lineno + 1))
        parts[name] = [lines[number - 1] for number in sorted(keep)]
    settings = parts["Args"]  # a method's own come first, and its name last
    start = next(i for i, line in enumerate(settings) if line.startswith("    env_id:"))
    end = next(i for i, line in enumerate(settings) if line.startswith("    threads:"))
    parts["shared settings"] = settings[start : end + 1]
    return parts


def drift(one, other):
    one, other = shared_parts(one), shared_parts(other)
    names = (one.keys() & other.keys()) - {"Args"}
    assert {
        "train",
        "gradients",
        "Agent",
        "Run",
        "SCRIPT, FORMAT",
        "shared settings",
    } <= names
    diffs = (difflib.unified_diff(one[n], other[n], n, n, lineterm="") for n in sorted(names))
    return "\n".join(line for diff in diffs for line in diff)


RS, BASELINES = ((ROOT / name).read_text() for name in ("rs_sac_continuous.py", "sac_baselines.py"))


def test_the_two_cores_are_identical():
    diff = drift(RS, BASELINES)
    assert not diff, f"rs_sac_continuous.py (-) and sac_baselines.py (+) differ:\n{diff}"


@pytest.mark.parametrize(
    "text", ["tau: float = 0.04", "old.lerp_(new, rate)", "rng.uniform(-1, 1, actions)"]
)
def test_a_change_to_one_core_is_found(text):
    assert text in drift(RS, BASELINES.replace(text, text + " + 1"))
