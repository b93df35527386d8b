import subprocess
import sys


def test_finding_the_runtimes_loads_no_heavy_library():
    """Every run imports them, on its way to the default runtime for a suffix."""
    code = "import sys, orchestrator.servers.kserve, orchestrator.servers.openai; print(*sys.modules)"
    assert not {"httpx", "ml_dtypes", "psutil"} & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )
