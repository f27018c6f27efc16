"""Snippets and commands from the manual, so that tests run what readers copy."""

import re
from collections import deque

from lab.processes import CHECKOUT, Process, free_port, wait_until
from lab.servers import run

# Any other kind of fenced block could hold a command that no test sees, so it is refused.
_NOT_COMMANDS = {"ini", "promql", "text", "yaml"}
_ADDRESS = re.compile(r"(?:127\.0\.0\.1|localhost|[\w.-]+\.example\.org):\d+")
# What the commands call when no flag says otherwise.
_DEFAULTS = {
    "STEELYARD_ALLOCATOR": "127.0.0.1:8081",
    "STEELYARD_ALLOCATOR_URL": "http://127.0.0.1:8080",
    "STEELYARD_METRICSD": "127.0.0.1:8091",
}


def snippet(page, containing, language=r"\w+"):
    """The one fenced block of docs/`page` that holds this text."""
    text = (CHECKOUT / "docs" / page).read_text()
    blocks = re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
    [block] = [block for block in blocks if containing in block]
    return block


def commands(text):
    """Each command of a page's `sh` blocks, with the `text` block that follows it, if one does."""
    found = []
    fenced = re.findall(r"^ *(```|~~~)(.*?)\n(.*?)^ *\1$", text, re.DOTALL | re.MULTILINE)
    for _, language, block in fenced:
        if language == "sh":
            lines = re.sub(r"\\\n *", "", block).splitlines()
            found += [(line.strip(), "") for line in lines if line.strip()]
        elif language == "text":
            command, shown = found.pop()
            assert not shown, f"two outputs follow `{command}`"
            found.append((command, block))
        assert language in {"sh", *_NOT_COMMANDS}, f"put commands in sh blocks, not {language!r}"
    return found


def is_shown(shown, printed):
    """Whether the lines shown were printed, in any order and spacing. `…` stands for any text."""
    lines = [" ".join(line.split()) for line in printed.splitlines()]
    wanted = (re.escape(" ".join(line.split())) for line in shown.splitlines() if line.strip())
    patterns = (each.replace("…", ".*") for each in wanted)
    return all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns)


class Reader:
    """Follows a guide from top to bottom, giving each of its commands to bash.

    Each method takes the page's next command, and fails unless that starts as the test expects.
    `finish` fails if any is left. So no command on the page can go unnoticed.

    `places` maps the page's hosts and paths to the test's. Any other address gets a free port.
    """

    def __init__(self, page, servers, env):
        self.page, self.servers, self.places = page, servers, {}
        self.env = dict(env)
        self._left = deque(commands((CHECKOUT / "docs" / page).read_text()))

    def here(self, text):
        """The text, with the test's addresses and paths in place of the page's."""
        for address in set(_ADDRESS.findall(text)) - self.places.keys():
            self.places[address] = f"127.0.0.1:{free_port()}"
        names = sorted(map(re.escape, self.places), key=len, reverse=True)
        return re.sub("|".join(names) or "(?!)", lambda name: self.places[name[0]], text)

    def snippet(self, containing):
        return self.here(snippet(self.page, containing))

    def take(self, *beginnings):
        """The next commands as they are written, for a test that runs them itself."""
        return [self._next(beginning)[0] for beginning in beginnings]

    def cannot_run(self, beginning, *, needs):
        """Passes over a command that `needs` something which the tests lack."""
        command, shown = self._next(beginning)
        assert not shown, f"`{command}` needs {needs}, so nothing checks the output that is shown"

    def run(self, beginning, *, cwd=None, without=""):
        """Runs a command, less the prefix `without`: once, or until it prints what is shown."""
        command, shown = self._next(without + beginning)
        command, shown = self.here(command.removeprefix(without)), self.here(shown)
        done = None

        def succeeds():
            nonlocal done
            done = run("bash", "-c", command, cwd=cwd or self.servers.folder, env=self._env())
            return done.returncode == 0 and is_shown(shown, done.stdout)

        try:
            wait_until(succeeds, "the output", timeout=90 if shown else 0, pause=0.5)
        except TimeoutError:
            printed = done.stdout + done.stderr
            message = f"`{command}` gave {done.returncode}:\n{printed}\nThe page shows:\n{shown}"
            raise AssertionError(message) from None
        return done.stdout

    def start(self, beginning, **variables):
        """Leaves a server running. `variables` move the ports that the command does not name."""
        [command] = self.take(beginning)
        folder = self.servers.folder
        env = self._env() | {name: self.here(value) for name, value in variables.items()}
        script = f'cd "$0" && exec {self.here(command)}'
        log = folder / f"command-{len(self._left)}.log"
        return self.servers.start(Process("bash", "-c", script, folder, log=log, env=env))

    def finish(self):
        assert not self._left, f"no test runs these: {[command for command, _ in self._left]}"

    def _next(self, beginning):
        assert self._left, f"{self.page} has no command left for `{beginning}`"
        command, shown = self._left.popleft()
        assert command.startswith(beginning), f"expected `{beginning}`, but found `{command}`"
        return command, shown

    def _env(self):
        return {name: self.here(value) for name, value in _DEFAULTS.items()} | self.env
