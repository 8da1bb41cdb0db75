"""Running a program under a real container runtime."""

import json
import os
import subprocess

from tests.support.harness import PATIENCE


def container_command(runtime, bundle, *arguments, shared=(), uid=0, **linux):
    """Its root is the bundle's folder `rootfs`, with these folders read-only. It has no network."""
    bundle.joinpath("rootfs").mkdir(parents=True, exist_ok=True)
    mounts = [{"destination": "/proc", "type": "proc", "source": "proc"}] + [
        {"destination": path, "type": "bind", "source": path, "options": ["rbind", "ro"]}
        for path in shared
        if os.path.exists(path)
    ]
    process = {"args": list(map(str, arguments)), "cwd": "/", "noNewPrivileges": True}
    kinds = ("mount", "pid", "network", *["user"] * ("uidMappings" in linux))
    config = {
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs"},
        "process": process | {"user": {"uid": uid, "gid": 0}, "env": ["PATH=/usr/bin"]},
        "mounts": mounts,
        "linux": {"namespaces": [{"type": kind} for kind in kinds], **linux},
    }
    bundle.joinpath("config.json").write_text(json.dumps(config))
    start = [runtime]
    if runtime == "crun":  # It takes no mixture of cgroup v1 and v2.
        script = 'mount -t cgroup2 none /sys/fs/cgroup; exec crun --cgroup-manager=disabled "$@"'
        start = ["unshare", "--mount", "sh", "-c", script, "sh"]
    return [*start, "--root", bundle / "state", "run", "--bundle", bundle, bundle.parent.name]


def in_container(runtime, bundle, seccomp, *arguments):
    """With this machine's programs, and the folder `work` beside the bundle."""
    shared = [f"/{name}" for name in ("usr", "bin", "lib", "lib64")] + [str(bundle.parent / "work")]
    command = container_command(runtime, bundle, *arguments, shared=shared, seccomp=seccomp)
    options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
    return subprocess.run(command, timeout=PATIENCE, **options)
