"""How ResNet-50's logits are compared."""


def centre(outputs, inputs):
    """Softmax ignores a row's mean, so leave it out."""
    return {"logits": outputs["logits"] - outputs["logits"].mean(axis=1, keepdims=True)}
