"""The `tf.data` pipeline of `to_tf`. Every module but `options` imports TensorFlow."""
