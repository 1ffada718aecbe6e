"""How a regression of a disease's progression should respond. No torch is imported.

lit-attrib behavior generate examples/behavior_table
lit-attrib behavior run examples/behavior_table --output runs/free.json
lit-attrib behavior run examples/behavior_table --output runs/monotone.json \
    --conf examples/behavior_table/monotone_conf.py
lit-attrib behavior compare runs/free.json runs/monotone.json
"""

from patients import held_out_rows

from lit_attrib.behavior import mark, parametrize, perturb, table


@mark.directional(capability="risk factors", direction="up", tolerance=0.01)
@parametrize("column", ["bmi", "bp"])
def test_a_higher_risk_factor(column):
    return perturb(held_out_rows, table.scale, column, 1.1)


@mark.invariance(capability="robustness", max_failure_rate=0.05)
def test_a_birthday():
    return perturb(held_out_rows, table.shift, "age", 1)
