"""Java programs from Maven artifacts, cached in .cache/."""

import fcntl
import hashlib
import subprocess
import tempfile
from pathlib import Path

from tests.servers.base import REPOSITORY, program

CACHE = REPOSITORY / ".cache"
# A test's JVM lives for seconds, so it is better off without the optimising compiler.
SMALL_JVM = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")


def jars(*artifacts, without_groups=()):
    """The folder that holds these `group:name:version` artifacts and all that they need."""
    digest = hashlib.sha256(repr((artifacts, without_groups)).encode()).hexdigest()[:8]
    folder = CACHE / f"{artifacts[0].split(':')[1]}-{digest}"
    CACHE.mkdir(exist_ok=True)
    with (CACHE / "jars.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            _download(artifacts, without_groups, folder)
    return folder


def write_properties(path, settings):
    lines = (
        f"{name}={str(value).lower() if isinstance(value, bool) else value}\n"
        for name, value in settings.items()
    )
    path.write_text("".join(lines).replace("\\", "\\\\"))
    return path


def _download(artifacts, without_groups, folder):
    dependencies = "".join(f"<dependency>{_coordinates(artifact)}</dependency>" for artifact in artifacts)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        Path(scratch, "pom.xml").write_text(
            f"<project><modelVersion>4.0.0</modelVersion>{_coordinates('streamer:jars:1')}"
            f"<dependencies>{dependencies}</dependencies></project>"
        )
        goal = ["dependency:copy-dependencies", "-DoutputDirectory=jars", "-DincludeScope=runtime"]
        excluded = f"-DexcludeGroupIds={','.join(without_groups)}"
        command = [program("mvn"), "--batch-mode", "--quiet", *goal, excluded]
        maven = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        if maven.returncode:
            raise RuntimeError(f"Maven could not download {artifacts[0]}:\n{maven.stdout}")
        Path(scratch, "jars").rename(folder)


def _coordinates(artifact):
    group, name, version = artifact.split(":")
    return f"<groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version>"
