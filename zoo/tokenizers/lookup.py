import tensorflow as tf


def make_lookup_table(ids: dict[str, int], default: int, dtype: tf.DType = tf.int32) -> tf.lookup.StaticHashTable:
    ids = ids or {"": default}  # A table cannot be empty.
    keys = tf.constant(list(ids), tf.string)
    values = tf.constant(list(ids.values()), dtype)
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)
