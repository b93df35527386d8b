"""A model with compressed weights should run as it does when deployed, which the hint for accuracy would change."""

from typing import Any

GROUP_SIZE = "DYNAMIC_QUANTIZATION_GROUP_SIZE"
_COMPRESSED = frozenset({"i8", "u8", "i4", "u4", "u3", "u2", "nf4", "f4e2m1", "f8e4m3", "f8e5m2"})
_DECOMPRESSING = frozenset({"Convert", "Subtract", "Multiply", "Reshape", "Transpose"})


def has_compressed_weights(model: Any) -> bool:
    products = (each for each in model.get_ordered_ops() if each.get_type_name() == "MatMul")
    return any(_is_decompressed(each.input_value(1).get_node()) for each in products)


def _is_decompressed(node: Any) -> bool:
    while node.get_type_name() in _DECOMPRESSING:
        node = node.input_value(0).get_node()
    return node.get_type_name() == "Constant" and node.get_output_element_type(0).get_type_name() in _COMPRESSED


def find_deployed_group_size(core: Any, target: str, model: Any) -> dict[str, str]:
    """Return the group size as a setting: the model's own, else the device's default, if the device has one."""
    if GROUP_SIZE not in core.get_property(target, "SUPPORTED_PROPERTIES"):
        return {}
    if model.has_rt_info(stated := ["runtime_options", GROUP_SIZE]):
        return {GROUP_SIZE: model.get_rt_info(stated).astype(str)}
    return {GROUP_SIZE: str(core.get_property(target, GROUP_SIZE))}
