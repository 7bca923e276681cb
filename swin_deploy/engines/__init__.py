"""Building and running TensorRT engines. Only `plugin` imports torch, and only in the builder's process."""
