"""This runtime speaks the Open Inference Protocol's REST, as Triton, OVMS, MLServer and KServe do."""

import json
import urllib.parse
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel, NonNegativeInt

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Values
from orchestrator.common.errors import DataError
from orchestrator.common.wording import listing
from orchestrator.servers import kserve_tensors
from orchestrator.servers.base import ServedRuntime
from orchestrator.servers.options import KServeOptions
from orchestrator.servers.queries import Query, RequestError
from orchestrator.tensors.plain.signature import TensorInfo

if TYPE_CHECKING:
    from orchestrator.servers.link import Received

_LENGTH_OF_JSON, _SIZE = "inference-header-content-length", "binary_data_size"
_NOT_FINITE = "the inputs hold NaN or infinity, which plain JSON lacks, and this server takes no tensors as bytes"


class _Server(BaseModel, defer_build=True):
    name: Any = None
    version: Any = None
    extensions: list[str] | None = None


class _Declared(BaseModel, defer_build=True):
    name: str
    datatype: str = ""
    shape: list[int] | None = None

    def describe(self) -> TensorInfo:
        shape = tuple(None if size < 0 else size for size in self.shape) if self.shape else None
        return TensorInfo(self.name, kserve_tensors.find_dtype(self.datatype), shape, "tensor")


class _Model(BaseModel, defer_build=True):
    name: str
    platform: Any = None
    inputs: list[_Declared] | None = None
    outputs: list[_Declared] | None = None


class _Output(BaseModel, defer_build=True):
    name: str
    datatype: str
    shape: list[NonNegativeInt]
    parameters: dict[str, Any] | None = None
    data: Any = None


class _Outputs(BaseModel, defer_build=True):
    outputs: list[_Output]
    model_name: Any = None
    model_version: Any = None


class KServe(ServedRuntime):
    Options = KServeOptions

    @classmethod
    def build_ready_query(cls, options: Any) -> Query:
        return Query(f"{_locate(options.name)}/ready")

    def _greet(self) -> None:
        from orchestrator.servers.link import parse

        with self.link.open(Query("/v2")) as response:
            server = parse(_Server, response.read())
        with self.link.open(Query(_locate(self.options.name))) as response:
            model = parse(_Model, response.read())
        self._sends_bytes = "binary_tensor_data" in (server.extensions or ())
        self._wanted = self.options.outputs or [output.name for output in model.outputs or ()]
        self.signature = [each.describe() for each in model.inputs or ()] or None
        software = f"{server.name or ''} {server.version or ''}".strip()
        self._note_facts(model=self.options.name, platform=model.platform, software=software)

    def encode(self, inputs: Values) -> Query:
        tensors, contents = [], []
        for name, value in inputs.items():
            if not isinstance(value, np.ndarray):
                raise DataError(f"a server takes only tensors, and input {name!r} is not one")
            tensor = {"name": name, "datatype": kserve_tensors.name_dtype(name, value), "shape": value.shape}
            if self._sends_bytes:
                contents.append(kserve_tensors.to_bytes(value))
                tensors.append(tensor | {"parameters": {_SIZE: len(contents[-1])}})
            else:
                tensors.append(tensor | {"data": kserve_tensors.to_json(value)})
        as_bytes = {"parameters": {"binary_data": True}} if self._sends_bytes else {}
        fields: dict[str, Any] = {"inputs": tensors}
        if self._wanted:  # Unasked, some servers give only the first.
            fields["outputs"] = [{"name": name} | as_bytes for name in self._wanted]
        path = f"{_locate(self.options.name)}/infer"
        if not self._sends_bytes:
            floats = (dtypes.widen(x) for x in inputs.values() if dtypes.kind_of(x.dtype) == "float")
            is_finite = all(np.isfinite(each).all() for each in floats)
            return Query.of_json(path, fields)._replace(if_refused="" if is_finite else _NOT_FINITE)
        head = json.dumps(fields | {"parameters": {"binary_data_output": True}}).encode()
        headers = {"Content-Type": "application/octet-stream", _LENGTH_OF_JSON: str(len(head))}
        return Query(path, b"".join([head, *contents]), headers)

    def _decode(self, query: Query, reply: "Received") -> Values:
        from orchestrator.servers.link import parse

        stated = reply.headers.get(_LENGTH_OF_JSON, "")
        at = int(stated) if stated.isdecimal() else len(reply.content)
        parsed, outputs = parse(_Outputs, reply.content[:at]), {}
        for output in parsed.outputs:
            if output.name in outputs:
                raise RequestError(f"sent the output {output.name!r} twice")
            size = (output.parameters or {}).get(_SIZE)
            try:
                if type(size) is int:
                    content, at = reply.content[at : at + size], at + size
                    outputs[output.name] = kserve_tensors.from_bytes(content, output.datatype, output.shape)
                else:
                    outputs[output.name] = kserve_tensors.from_json(output.data, output.datatype, output.shape)
            except (ValueError, OverflowError) as error:
                raise RequestError(f"sent a malformed output {output.name!r}: {error}") from None
        if at != len(reply.content):
            raise RequestError(f"sent {len(reply.content):,} bytes, and its outputs' sizes add up to {at:,}")
        if missing := [name for name in self._wanted if name not in outputs]:
            raise RequestError(f"sent no output {listing(missing)}, only {listing(outputs)}; see `outputs`")
        is_another = parsed.model_name != self.options.name.partition("/")[0]
        self._note_facts(answered_as=is_another and parsed.model_name, version=parsed.model_version)
        return outputs


def _locate(name: str) -> str:
    return f"/v2/models/{urllib.parse.quote(name, errors='replace')}"
