"""A real journald, in namespaces of its own, where it can reach none of this machine's logs."""

from tests.support.harness import wait_for


def start_journald(spawn, run, logs):
    """Returns its socket. It keeps its files in `logs`/journal."""
    run.mkdir(exist_ok=True)
    script = f"""for folder in /run /var/log /etc; do mount -t tmpfs tmpfs $folder; done
        mkdir /run/systemd /run/log /etc/systemd
        mount --bind {run} /run/systemd
        mount --bind {logs} /run/log
        mount --bind /dev/null /dev/kmsg
        echo {"1" * 32} > /etc/machine-id
        printf '[Journal]\\nReadKMsg=no\\nAudit=\\n' > /etc/systemd/journald.conf
        exec /lib/systemd/systemd-journald"""
    spawn("unshare", "--mount", "--net", "sh", "-ec", script)
    wait_for(lambda: any(logs.glob("journal/*/system.journal")))
    return run / "journal/socket"
