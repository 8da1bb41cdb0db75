"""What the rules of a firewall do with its named sets."""

import re

from ebph.firewall.lists.verdicts import Verdict, opposite, verdict_of_name, verdict_of_word

_USE_OF_SET = re.compile(
    r"(?P<is_not>!=? )?(?:[@$]|--match-set )(?P<set>[\w.-]+)[^\n]{0,200}?"
    r"\b(?P<verdict>(?i:accept|return|drop|reject))\b"
)
_PF_RULE = re.compile(r"^[ \t]*(pass|block) .*", re.MULTILINE)
_START_OF_SET = re.compile(r"\bset (\S+)\s{1,99}\{([^}]{0,9999})")


def verdicts_of_sets(text: str) -> dict[str, Verdict]:
    """Returns what a file's rules do with each set, wherever they stand."""
    text, verdicts = re.sub(r"\\\r?\n", " ", text), dict[str, Verdict]()
    uses = [(use["set"], use["is_not"], use["verdict"]) for use in _USE_OF_SET.finditer(text)]
    for rule in _PF_RULE.finditer(text):
        tables = re.findall(r"(! ?)?<([\w.-]+)>", rule[0].partition(" to ")[0])
        uses += [(name, is_not, rule[1]) for is_not, name in tables]
    for name, is_not, word in uses:
        verdict = verdict_of_word(word)
        if verdicts.get(name) != "allow":
            verdicts[name] = opposite(verdict) if is_not else verdict
    for name, body in _START_OF_SET.findall(text):  # Its elements may be variables.
        if verdict := verdicts.get(name) or verdict_of_name(name):
            verdicts |= dict.fromkeys(re.findall(r"\$([\w.-]+)", body), verdict)
    return verdicts
