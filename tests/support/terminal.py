"""A real terminal: a tmux server of the test's own."""

import os
import subprocess

from tests.support.harness import wait_for


class Terminal:
    def __init__(self, socket, *command, size=(80, 24), environment=()):
        self._tmux = ["tmux", "-u", "-f", "/dev/null", "-S", socket]
        inherited = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8"} | dict(environment)
        window = ["-x", size[0], "-y", size[1]]
        options = ["start-server", ";", "set", "-g", "remain-on-exit", "on", ";"]
        self.run(*options, "new-session", "-d", *window, *command, env=inherited)

    def run(self, *arguments, **options):
        command = list(map(str, [*self._tmux, *arguments]))
        return subprocess.check_output(command, encoding="utf-8", **options)

    def screen(self, *flags):
        return self.run("capture-pane", "-p", *flags)

    def shows(self, *texts):
        def showing():
            screen = self.screen()
            return screen if all(text in screen for text in texts) else None

        try:
            return wait_for(showing, texts)
        except AssertionError:
            print(self.screen())
            raise

    def press(self, *keys):
        self.run("send-keys", *keys)
        return self

    def exit_status(self):
        def status():
            # tmux can miss a SIGCHLD. This child's makes it reap, but may be missed too, so `-b`.
            self.run("run-shell", "-b", "true")
            return self.run("display-message", "-p", "#{pane_dead_status}").strip()

        return int(wait_for(status))

    def close(self):
        self.run("kill-server")
