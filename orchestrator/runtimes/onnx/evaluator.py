"""The evaluator that ships with onnx is plain numpy, slow, and the standard's own reading of each operator."""

from orchestrator.common.dtypes import Values
from orchestrator.runtimes.base import Request, Runtime
from orchestrator.runtimes.decoding.decoder import Limits
from orchestrator.runtimes.onnx import lookup_tables
from orchestrator.runtimes.onnx.graphs import copy_if_linked
from orchestrator.tensors.plain import onnx_values
from orchestrator.tensors.plain.signature import copy_value


class OnnxReference(Runtime):
    module = "onnx.reference"
    package = "onnx"
    also_loads = (".onnx",)
    is_slow = True
    may_reuse_outputs = False
    only_cpu = True
    keeps_state = False
    precision = "the model's own"
    list_weight_files = staticmethod(onnx_values.list_weight_files)

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        import onnx

        model = onnx.load(copy_if_linked(request.model))
        self.signature = onnx_values.list_graph_inputs(model.graph)
        self._evaluator = self.framework().ReferenceEvaluator(model)

    def infer(self, inputs: Values) -> Values:
        absent = {info.name: None for info in self.signature or ()}
        outputs = self._evaluator.run(None, absent | inputs)
        names = self._evaluator.output_names
        return {name: copy_value(onnx_values.as_value(value)) for name, value in zip(names, outputs)}

    def read_token_limits(self) -> Limits:
        return lookup_tables.find_token_limits(lookup_tables.list_onnx_nodes(self._evaluator.proto_.graph))
