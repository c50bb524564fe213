from keras_msf.imaging.folders import natural_order


def test_names_that_differ_in_zeros_alone_have_one_order():
    names = ["a01", "a1", "a2", "a10"]
    assert sorted(["a10", "a1", "a2", "a01"], key=natural_order) == names
