"""A real sshd on 127.0.0.1, with keys made for the occasion."""

import contextlib
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


@contextlib.contextmanager
def local_sshd(folder):
    """Gives the words that start a command there. What it receives is kept in `folder/cache`, and `folder/tmp`."""
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    (folder / "tmp").mkdir()
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"""ListenAddress 127.0.0.1:{port}
        HostKey {folder}/host
        AuthorizedKeysFile {folder}/user.pub
        PasswordAuthentication no
        KbdInteractiveAuthentication no
        UsePAM yes
        StrictModes no
        PidFile none
        SetEnv ORCHESTRATOR_CACHE={folder}/cache TMPDIR={folder}/tmp
        """
    )
    settings = [f"UserKnownHostsFile={folder}/known", "BatchMode=yes", "IdentitiesOnly=yes", "IdentityAgent=none"]
    ssh = ["ssh", "-F", "none", *(f"-o{each}" for each in settings), "-i", str(folder / "user"), f"-p{port}"]
    with subprocess.Popen([SSHD, "-D", "-f", folder / "config", "-E", folder / "log"]) as server:
        try:
            while server.poll() is None and not _listens(port):
                time.sleep(0.02)
            assert server.poll() is None, (folder / "log").read_text()
            yield [*ssh, "127.0.0.1"]
        finally:
            server.kill()


def _listens(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
