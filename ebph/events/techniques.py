"""The MITRE ATT&CK technique of an alert, where one plainly applies."""

import os
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from ebph.events.types import LoggedEvent

# Each has its name, and the tactic under which ebpH meets it.
TECHNIQUES: Mapping[str, tuple[str, str]] = {
    "T1003.007": ("Proc Filesystem", "TA0006"),
    "T1003.008": ("/etc/passwd and /etc/shadow", "TA0006"),
    "T1005": ("Data from Local System", "TA0009"),
    "T1033": ("System Owner/User Discovery", "TA0007"),
    "T1037.004": ("RC Scripts", "TA0003"),
    "T1053.002": ("At", "TA0003"),
    "T1053.003": ("Cron", "TA0003"),
    "T1055.008": ("Ptrace System Calls", "TA0004"),
    "T1059.004": ("Unix Shell", "TA0002"),
    "T1059.006": ("Python", "TA0002"),
    "T1082": ("System Information Discovery", "TA0007"),
    "T1098": ("Account Manipulation", "TA0003"),
    "T1098.004": ("SSH Authorized Keys", "TA0003"),
    "T1105": ("Ingress Tool Transfer", "TA0011"),
    "T1498.001": ("Direct Network Flood", "TA0040"),
    "T1498.002": ("Reflection Amplification", "TA0040"),
    "T1505.003": ("Web Shell", "TA0003"),
    "T1543.002": ("Systemd Service", "TA0003"),
    "T1546.004": ("Unix Shell Configuration Modification", "TA0003"),
    "T1547.006": ("Kernel Modules and Extensions", "TA0003"),
    "T1548.001": ("Setuid and Setgid", "TA0004"),
    "T1548.003": ("Sudo and Sudo Caching", "TA0004"),
    "T1552.001": ("Credentials In Files", "TA0006"),
    "T1552.003": ("Shell History", "TA0006"),
    "T1552.004": ("Private Keys", "TA0006"),
    "T1552.005": ("Cloud Instance Metadata API", "TA0006"),
    "T1554": ("Compromise Host Software Binary", "TA0003"),
    "T1556.003": ("Pluggable Authentication Modules", "TA0003"),
    "T1574.006": ("Dynamic Linker Hijacking", "TA0003"),
    "T1595": ("Active Scanning", "TA0043"),
    "T1611": ("Escape to Host", "TA0004"),
    "T1620": ("Reflective Code Loading", "TA0005"),
}
TACTICS = {
    "TA0002": "Execution",
    "TA0003": "Persistence",
    "TA0004": "Privilege Escalation",
    "TA0005": "Defense Evasion",
    "TA0006": "Credential Access",
    "TA0007": "Discovery",
    "TA0009": "Collection",
    "TA0011": "Command and Control",
    "TA0040": "Impact",
    "TA0043": "Reconnaissance",
}
# By a new access's action and danger, the patterns of its target. The first that matches counts.
_BY_TARGET: Mapping[tuple[str, str], Mapping[str, str]] = {
    ("write", "persistence"): {
        "T1098.004": "*/authorized_keys*",
        "T1053.003": "*/etc/cron* */etc/anacrontab */spool/cron/*",
        "T1053.002": "*/spool/at/*",
        "T1543.002": "*/systemd/system/* */systemd/user/* */systemd/system-generators/*",
        "T1546.004": "*/.bash* */.profile */.zsh* */.zprofile */etc/profile* */etc/*bashrc",
        "T1574.006": "*/ld.so.*",
        "T1548.003": "*/etc/sudoers*",
        "T1556.003": "*/etc/pam.d/*",
        "T1098": "*/etc/passwd */etc/group */etc/shadow",
        "T1037.004": "*/etc/rc.local */etc/init.d/*",
        "T1547.006": "*/etc/modules-load.d/* */etc/modprobe.d/*",
        "T1611": "*/release_agent",
    },
    ("write", "code"): {"T1505.003": "*.php *.phtml *.jsp *.jspx *.war *.cgi"},
    ("read", "secret"): {
        "T1003.008": "*/etc/shadow* */etc/gshadow* */etc/passwd",
        "T1003.007": "/proc/*/mem",
        "T1552.003": "*_history",
        "T1552.004": "*/id_* *_key *.key *.pem *.p12 *.pfx */ssl/private/* */.gnupg/*",
        "T1552.001": "*/.env* */.aws/* */.azure/* */gcloud/* */.kube/* */.docker/* *credentials*"
        " */.netrc */.pgpass */.my.cnf *token */secrets/* */.npmrc */.pypirc",
    },
    ("read", "far_read"): {"T1005": "*"},
    ("connect", "secret"): {"T1552.005": "*"},
    ("exec", "socket_shell"): {"T1059.004": "*"},
    ("exec", "own_file"): {"T1620": "*memfd:*", "T1105": "*"},
    ("privilege", "privilege"): {
        "T1055.008": "ptrace",
        "T1547.006": "module",
        "T1548.001": "setuid_bit",
    },
}
_BY_PROGRAM = {
    **dict.fromkeys(("sh", "bash", "dash", "ash", "zsh", "ksh"), "T1059.004"),
    **dict.fromkeys(("id", "whoami"), "T1033"),
    **dict.fromkeys(("curl", "wget"), "T1105"),
    "python": "T1059.006",
    "uname": "T1082",
}


def _of_program(path: str) -> str | None:
    return _BY_PROGRAM.get(re.sub(r"[0-9.]+$", "", os.path.basename(path)))


def technique_of(alert: LoggedEvent) -> str | None:
    """What a service does has one only if it is high, since it has an innocent reason otherwise."""
    type, action = alert["type"], alert.get("action", "")
    if type == "flood_start":
        return "T1498.002" if alert["vector"] == "amplification" else "T1498.001"
    if type == "signature":
        return "T1595" if alert.get("classtype") == "network-scan" else None
    if alert["severity"] != "high":
        return None
    if type == "replaced":
        return "T1554"
    if type == "exec_refused" or (action, alert.get("danger")) == ("exec", "program"):
        return _of_program(alert["target"])
    if type == "new_executable":
        return _of_program(alert["exe"])
    for technique, patterns in _BY_TARGET.get((action, alert.get("danger") or ""), {}).items():
        if any(fnmatchcase(alert["target"], each) for each in patterns.split()):
            return technique
    return None
