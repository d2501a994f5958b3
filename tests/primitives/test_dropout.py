import numpy as np
import pytest

from zoo.primitives.dropout import Dropout


def test_dropout_drops_elements_independently_and_preserves_mean():
    layer = Dropout(0.3)
    ones = np.ones((301, 333), "float32")
    first, second = (layer(ones, training=True).numpy().ravel() for _ in range(2))
    np.testing.assert_allclose(np.unique(first), [0, 1 / 0.7], rtol=1e-6)
    for outputs, expected_fraction in [(first, 0.3), (first + second, 0.09), (first[1:] + first[:-1], 0.09)]:
        assert np.mean(outputs == 0) == pytest.approx(expected_fraction, abs=0.005)
    np.testing.assert_array_equal(layer(ones), ones)
