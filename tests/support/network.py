"""Hosts in network namespaces, on a bridge in one more. Nothing touches the machine's network."""

import json
import os
import subprocess
from contextlib import ExitStack, contextmanager


def _ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


class Network:
    def __init__(self, stack):
        self._stack = stack
        self._prefix = f"vinecache-{os.urandom(4).hex()}"
        self.addresses = {}
        self._switch = self._namespace("switch")
        _ip("-n", self._switch, "link", "add", "name", "switch0", "up", "type", "bridge")

    def _namespace(self, host):
        name = f"{self._prefix}-{host}"
        _ip("netns", "add", name)
        self._stack.callback(_ip, "netns", "delete", name)
        return name

    def add(self, host):
        """The host has no default route, so it reaches only the others."""
        name = self._namespace(host)
        address = self.addresses[host] = f"10.77.0.{len(self.addresses) + 1}"
        peer = ("peer", "name", "eth0", "netns", name)
        _ip("-n", self._switch, "link", "add", "name", host, "type", "veth", *peer)
        _ip("-n", self._switch, "link", "set", "dev", host, "master", "switch0", "up")
        _ip("-n", name, "address", "add", f"{address}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            _ip("-n", name, "link", "set", "dev", device, "up")

    def command(self, host, *arguments):
        return ["ip", "netns", "exec", f"{self._prefix}-{host}", *map(str, arguments)]

    def sent(self):
        """The bytes that each host has put on the bridge."""
        links = json.loads(_ip("-n", self._switch, "-json", "-stats", "link"))
        counted = {link["ifname"]: link["stats64"]["rx"]["bytes"] for link in links}
        return {host: counted[host] for host in self.addresses}


@contextmanager
def network(hosts):
    with ExitStack() as stack:
        made = Network(stack)
        for host in hosts:
            made.add(host)
        yield made
