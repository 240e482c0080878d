from scopefuse_snake import Snake

from converter.testing import assert_fuses, assert_refuses

MODEL = """
<ir_version: 10, opset_import: ["": 20]>
snake (float[batch, 3] x) => (float[batch, 3] y) <float[3] alpha = {0.5, 1, 2}, float power = {POWER}> {
    scaled = Mul(alpha, x)
    wave = Sin(scaled)
    raised = Pow(wave, power)
    ripple = Div(raised, alpha)
    y = Add(x, ripple)
}
"""


def test_snake_is_fused():
    assert_fuses(MODEL.replace("POWER", "2"), Snake, count=1)


def test_another_power_is_left_alone():
    assert_refuses(MODEL.replace("POWER", "4"), Snake, stage="probe")
