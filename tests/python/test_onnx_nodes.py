"""A sample of the onnx package's node tests. onnx_nodes.py runs them all."""

import re

from onnx_nodes import cases, outcome


def test_one_case_of_each_operator_passes_or_is_refused_by_name():
    sample = {}
    for name, case in cases().items():
        if len(case.model.graph.node) == 1 and "bernoulli" not in name:
            sample.setdefault(case.model.graph.node[0].op_type, name)

    results = {op: outcome(name) for op, name in sample.items()}
    others = {op: result for op, result in results.items() if result[0] != "passed"}
    assert {
        op: why for op, (kind, why) in others.items() if kind != "refused" or op not in why
    } == {}
    assert len(others) <= len(results) / 10, others


def test_quantisation_to_and_from_each_narrow_type_passes():
    pattern = r"test_(de)?quantize(linear_(u?int[24]|e\d|fl)|packed).*"
    names = [name for name in cases() if re.fullmatch(pattern, name)]
    assert len(names) >= 8
    assert {name: outcome(name) for name in names} == dict.fromkeys(names, ("passed", ""))
