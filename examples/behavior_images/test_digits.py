"""What a digit classifier should not mind.

lit-attrib behavior generate examples/behavior_images
lit-attrib behavior run examples/behavior_images --tensorboard runs/behavior_images
"""

from digits import split

from lit_attrib.behavior import Example, File, fixture, image, mark, parametrize, perturb


@fixture
def held_out():
    return split()[1]


@fixture
def digits(held_out):
    return held_out[0]


@mark.minimum_functionality(capability="recognition", max_failure_rate=0.1)
def test_clean_digits(held_out):
    return [Example(File(picture), label) for picture, label in zip(*held_out, strict=True)]


@mark.invariance(capability="geometry", max_failure_rate=0.03)
@parametrize("degrees", [5, 20])
def test_rotation(digits, degrees):
    return perturb(digits, image.rotate, degrees)


@mark.invariance(capability="geometry", max_failure_rate=0.03)
def test_shift(digits):
    return perturb(digits, image.shift, right=(-2, 2), down=(-2, 2))


@mark.invariance(capability="image quality", max_failure_rate=0.03)
@parametrize("change", [image.noise, image.blur, image.brightness])
def test_quality(digits, change):
    return perturb(digits, change)
