"""Makes commits for `bisect` to search."""

from project import echoing

RIGHT, WRONG, BROKEN = (f"def f(x): return x * {gain}\n" for gain in ("1", "2", "1 +"))


def commit_each(project, versions, file="code.py", cases=None):
    """Commit each version of the file, or each map of files, and return the commits."""
    if not (project / ".git").exists():
        project.git("init", "-b", "main")
        project.write(".git/info/exclude", "out\n*.npy\n")
    project.write("suite.yaml", cases or [echoing("f")])
    commits = []
    for version in versions:
        for name, text in (version if isinstance(version, dict) else {file: version}).items():
            project.write(name, text)
        project.git("add", ".")
        project.git("commit", "--allow-empty", "-m", f"Change {len(commits)}")
        commits.append(project.git("rev-parse", "HEAD"))
    return commits


def bisect(project, *words, **how):
    return project.cli("bisect", "suite.yaml", "-k", "f", *words, out="out", **how)


def name_first_bad(run):
    assert run.code == 0, run.stderr
    return run.load("bisect.json")["first_bad"]
