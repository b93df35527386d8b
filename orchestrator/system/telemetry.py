"""Keeps runtimes from phoning home."""

import sys

NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DISABLE_TELEMETRY": "1"}


def block_openvino_telemetry() -> None:
    """OpenVINO reports its own import, unless importing this fails."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
