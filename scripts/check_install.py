"""Install Filbert into a clean environment outside the checkout, and use it there as a newcomer would.

It samples a gallery model from the command line, serves it, and asks the service through the client.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SAMPLE = "sample radon.model radon.csv --seed 1 -o trace.nc --report report.html"
ADDRESS = r"running on (http://[\d.:]+)"
CLIENT = """
import sys
from pathlib import Path

import httpx

import filbert

assert "site-packages" in filbert.__file__, filbert.__file__
trace = filbert.Client(sys.argv[1]).sample(Path("radon.model"), Path("radon.csv"), seed=1, progress=False)
assert trace["posterior"].equals(filbert.read_trace("trace.nc")["posterior"])
assert "radon" in httpx.get(f"{sys.argv[1]}/v1/gallery", trust_env=False).text
"""


def source(form, folder):
    """The wheel is built from the source distribution, so it checks that too."""
    if form == "git":
        return f"git+{ROOT.as_uri()}"
    subprocess.run([sys.executable, "-m", "build", "--quiet", "--outdir", folder / "dist", ROOT], check=True)
    return next((folder / "dist").glob("*.whl" if form == "wheel" else "*.tar.gz"))


def check(form, python, folder):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    options = {"cwd": folder, "env": environment | {"FILBERT_CACHE_DIR": str(folder / "cache")}, "text": True}
    programs = folder / "venv" / "bin"

    def run(*command):
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)

    run(python, "-m", "venv", "venv")
    run(programs / "pip", "install", "--quiet", "--no-compile", source(form, folder))
    for name in "radon.model", "radon.csv":
        shutil.copy(ROOT / "models" / name, folder)
    run(programs / "filbert", *SAMPLE.split())
    serve = [programs / "filbert", "serve", "--port", "0", "--data-dir", "service"]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, **options) as server:
        try:
            url = next(found[1] for line in server.stderr if (found := re.search(ADDRESS, line)))
            run(programs / "python", "-c", CLIENT, url)
        finally:
            server.terminate()
            server.communicate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("form", choices=["wheel", "sdist", "git"], help="`git` installs the last commit")
    parser.add_argument("--python", default=sys.executable)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="filbert-install-") as folder:
        check(arguments.form, arguments.python, Path(folder))
    print(f"Installed from {arguments.form} with {arguments.python}: it samples, serves and answers.")


if __name__ == "__main__":
    main()
