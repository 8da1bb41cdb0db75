"""Stages an attack on a test server, and draws what ebph-top shows as docs/top.png.

sudo .venv/bin/python -m tests.support.draw_top (needs the `bench` extra)
"""

import contextlib
import subprocess
from pathlib import Path

from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from tests.support import harness
from tests.support.network import FAR, HOST, PEER, Site
from tests.support.servers import Server
from tests.support.terminal import Terminal

CELL, MARGIN = (10, 20), 12
INK, PAPER = (225, 225, 220), (24, 26, 30)
ROUTINE = {"ls /usr": 60, "sort /etc/passwd": 25, "gzip -c /etc/group": 9, "date": 4, "uname": 1}


def draw(screens, path):
    fonts = [
        ImageFont.truetype(font_manager.findfont(f"DejaVu Sans Mono:weight={weight}"), 16)
        for weight in ("normal", "bold")
    ]
    width = 80 * CELL[0] + 2 * MARGIN
    image = Image.new("RGB", (width * len(screens), 24 * CELL[1] + 2 * MARGIN), PAPER)
    pen = ImageDraw.Draw(image)
    for number, screen in enumerate(screens):
        pen.line([(number * width - 1, 0), (number * width - 1, image.height)], "white", 2)
        for row, line in enumerate(Text.from_ansi(screen).split()):
            for column, letter in enumerate(line.plain):
                style = line.get_style_at_offset(Console(), column)
                plain = not style.color or style.color.is_default
                ink = INK if plain else style.color.get_truecolor(MONOKAI)
                ink = tuple(part * (6 if style.dim else 10) // 10 for part in ink)
                x, y = number * width + MARGIN + column * CELL[0], MARGIN + row * CELL[1]
                if style.reverse or style.underline:
                    top = y if style.reverse else y + CELL[1] - 1
                    pen.rectangle([x, top, x + CELL[0], y + CELL[1] - 1], ink)
                pen.text((x, y), letter, PAPER if style.reverse else ink, fonts[bool(style.bold)])
    image.quantize(64).save(path, optimize=True)


def stage(site, folder, started):
    shop = harness.Program(harness.build_program(folder, "tcp_server"), folder / "shop", started)
    server = Server(site, shop, "fork", site.host.listen(HOST[4], 80), folder / "shell-ran")
    for command, times in ROUTINE.items():
        for _ in range(times):
            subprocess.run(command.split(), capture_output=True, check=True)
    site.daemon.normalize(exe="/usr/bin/ls")
    server.train().ask(b"s", FAR[4])
    site.daemon.event("ban")
    return server


def main():
    harness.enter_private_mount_namespace()
    folder, started = Path("/srv"), []
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", folder], check=True)
    harness.build_program(folder, "tcp_server")
    site = Site(harness.Daemon(folder / "root", folder), profiling=True)
    with contextlib.ExitStack() as cleanup:
        top = Terminal(folder / "tmux", "sh", "-c", "read command; exec $command")
        cleanup.callback(top.close)
        cleanup.callback(site.start().close)
        server = stage(site, folder, started)
        cleanup.callback(server.process.end)
        top.press(f"{harness.SCRIPTS}/ebph-top --root {folder}/root", "Enter").shows("BANS")
        knocker = site.peer.socket(FAR[4])

        def is_busy():
            server.ask(b"h", PEER[4])
            knocker.sendto(b"knock", (HOST[4], 80))
            return not {"-", "0"} & set(top.screen().splitlines()[2].split()[1:4])

        harness.wait_for(is_busy)
        top.shows("INCIDENTS", "a accept")
        screens = [top.screen("-e", "-N")]
        top.press("Enter").shows("High incident")
        draw([*screens, top.screen("-e", "-N")], harness.REPOSITORY / "docs/top.png")
        print(site.daemon.admin("explain", server.alert()["incident"]).stdout)


if __name__ == "__main__":
    main()
