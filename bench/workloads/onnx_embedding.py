"""Embeds a batch with ONNX Runtime. The argument is the file of all-MiniLM-L6-v2."""

import sys
from importlib import import_module

numpy, onnxruntime = import_module("numpy"), import_module("onnxruntime")
session = onnxruntime.InferenceSession(sys.argv[1])
tokens = numpy.random.default_rng(0).integers(1000, 20000, (32, 256))
inputs = {"input_ids": tokens, "attention_mask": tokens * 0 + 1, "token_type_ids": tokens * 0}
embeddings = session.run(None, inputs)[0]
wide = embeddings.astype("float64")
squares = wide * wide
print(round(float(squares.sum()), -1))
