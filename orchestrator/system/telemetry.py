"""Runtimes are kept from phoning home."""

import sys

NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DISABLE_TELEMETRY": "1"}


def block_openvino_telemetry() -> None:
    """Make importing OpenVINO's telemetry fail, or OpenVINO would report its own import."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
