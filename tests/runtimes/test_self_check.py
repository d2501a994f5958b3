import pytest
import tensorflow as tf
import tensorflow_text

from zoo import InputError
from zoo.runtimes.self_check import check_servable


def save_function(function, directory):
    module = tf.Module()
    module.apply = tf.function(function, input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    tf.saved_model.save(module, str(directory))
    return directory


@pytest.mark.parametrize(
    "function",
    [
        lambda text: tensorflow_text.case_fold_utf8(text),
        lambda text: tensorflow_text.normalize_utf8(text),
        lambda text: tensorflow_text.normalize_utf8_with_offsets_map(text, "NFKD")[0],
    ],
    ids=["case folding", "NFKC", "NFKD"],
)
def test_op_that_needs_icu_data_is_rejected(function, tmp_path):
    with pytest.raises(InputError, match="ICU's data files"):
        check_servable(save_function(function, tmp_path))
