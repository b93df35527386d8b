"""Installs this checkout with the given extras, at the pinned versions, into the interpreter that runs this.

uv does the work, in a fraction of pip's time. It reads none of pip's settings, so they are handed on to it here.
"""

import ast
import compileall
import math
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
UV = Path(sys.executable).with_name("uv")
PINNED = ["--quiet", "--constraint", "constraints.txt"]

# pip's settings that uv needn't know.
IRRELEVANT = {
    *("quiet", "verbose", "progress-bar", "no-color", "no-input", "disable-pip-version-check", "cache-dir"),
    *("root-user-action", "require-virtualenv", "break-system-packages", "no-warn-script-location", "config-file"),
}


def pips_settings() -> dict[str, str]:
    """From its files and its variables alike."""
    lines = subprocess.check_output([*PIP, "config", "list"], text=True).splitlines()
    stated = [line.split("=", 1) for line in lines]
    return {
        key.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")  # The later overrules the earlier.
        for key, value in stated
        if key.startswith(section)
    }


def as_uvs_variables(name: str, value: str) -> dict[str, str] | None:
    """None if uv can't be told. Variables, unlike flags, keep an index's password out of the list of processes."""
    words = value.split()
    match name:
        case "index-url":
            return {"UV_DEFAULT_INDEX": value}
        case "extra-index-url":  # pip takes the best version of any index, and uv would stop at the first index.
            return {"UV_INDEX": " ".join(words), "UV_INDEX_STRATEGY": "unsafe-best-match"}
        case "find-links":  # pip passes over a folder that isn't there.
            places = map(os.path.expanduser, words)
            return {"UV_FIND_LINKS": ",".join(each for each in places if "://" in each or Path(each).exists())}
        case "constraint":
            return {"UV_CONSTRAINT": " ".join(words)}
        case "trusted-host":
            return {"UV_INSECURE_HOST": " ".join(words)}
        case "proxy":
            return {"HTTP_PROXY": value, "HTTPS_PROXY": value}
        case "cert":
            return {"SSL_CERT_FILE": os.path.expanduser(value)}  # noqa: PTH111
        case "client-cert":
            return {"SSL_CLIENT_CERT": os.path.expanduser(value)}  # noqa: PTH111
        case "timeout" | "default-timeout":
            return {"UV_HTTP_TIMEOUT": str(math.ceil(float(value)))}
        case "retries":
            return {"UV_HTTP_RETRIES": value}
        case "no-cache-dir":  # pip reads any value as yes.
            return {"UV_NO_CACHE": "1"}
    return {} if name in IRRELEVANT else None


def uvs_environment(settings: dict[str, str]) -> dict[str, str] | None:
    """None if only pip can honour the settings. What the user has told uv itself stands."""
    variables = {"UV_SYSTEM_CERTS": "1"}
    if bundle := os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE"):
        variables["SSL_CERT_FILE"] = bundle
    for name, value in settings.items():
        if (translated := as_uvs_variables(name, value)) is None:
            print(f"uv can't be given pip's setting `{name}`, so pip installs", file=sys.stderr)
            return None
        variables |= {key: text for key, text in translated.items() if text}
    return {**os.environ, **variables} | {key: text for key, text in os.environ.items() if key.startswith("UV_")}


def compile_packages() -> None:
    """Python compiles a module on its first import. Where it may not keep the result, it would do so at every start.

    The packages' own tests are nearly half of their code, and are never imported.
    """
    site = sysconfig.get_path("purelib")
    compileall.compile_dir(site, rx=re.compile(f"{re.escape(site)}/.*/tests/"), quiet=2, workers=0)


def install(extras: list[str]) -> int:
    project = [*PINNED, "--editable", f".[{','.join(extras)}]"]
    if (environment := uvs_environment(pips_settings())) is None:
        return subprocess.call([*PIP, "install", *project])
    if not UV.exists() and (code := subprocess.call([*PIP, "install", *PINNED, "uv"])):
        return code
    # uv takes a version from the first index that has it, even as soundfile's one wheel that lacks its library.
    may_lack_library = "audio" in extras and "UV_INDEX" in environment
    if may_lack_library and (code := subprocess.call([*PIP, "install", *PINNED, "soundfile"])):
        return code
    code = subprocess.call([UV, "pip", "install", "--python", sys.executable, *project], env=environment)
    if code == 0 and sys.dont_write_bytecode:
        compile_packages()
    return code


if __name__ == "__main__":
    sys.exit(install(sys.argv[1:]))
