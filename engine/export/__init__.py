"""A trained model in forms that need no Reverie: a torch module, and an ONNX file."""
