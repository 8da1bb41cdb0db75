"""ebph-admin floods, and the floods' part of status."""

from typing import Any

from ebph._errors import Failure

from . import common
from .common import Arguments
from .tables import print_table

Row = dict[str, Any]


def summary(attack: Row) -> str:
    port = "" if attack["port"] is None else f" port {attack['port']}"
    rate = f"{attack['packets_per_second']:,} packets/s"
    return f"{attack['vector']} on {attack['victim']}{port}, {attack['priority']}, {rate}"


def status_rows(status: Row) -> Row:
    if not (flood := status.get("flood")):
        return {}
    state = "{} under way, {gray} sources gray, {blocked} blocked".format(
        len(flood["attacks"]), **flood
    )
    attacks = {f"Flood {n}": summary(attack) for n, attack in enumerate(flood["attacks"][:20], 1)}
    return {"Floods": state + " (dry run)" * flood["dry_run"]} | attacks


def show(arguments: Arguments) -> None:
    with common.client_for(arguments) as client:
        if arguments.relearn:
            client.relearn()
        flood = client.status()["flood"]
    if flood is None:
        raise Failure("flood detection is off; set flood.enabled and firewall.interfaces")
    common.answer(arguments, flood, *common.aligned(status_rows({"flood": flood})))
    if flood["baselines"] and not arguments.json:
        vectors = list(map(str.upper, flood["baselines"][0]["rates"]))
        rows = [
            [each["victim"], "learned" if each["learned"] else "learning", *each["rates"].values()]
            for each in flood["baselines"]
        ]
        print("\nUnasked packets a second, at their usual peak:")
        print_table(["VICTIM", "BASELINE", *vectors], rows, numeric=vectors)
