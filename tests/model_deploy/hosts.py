"""Hosts on a network of their own, made of network namespaces. Nothing else is in their reach."""

import shutil
import subprocess

import pytest

_ENTER = ["nsenter", "--user", "--net", "--preserve-credentials", "--target"]


class Host:
    """A network namespace, which lasts as long as one idle process does."""

    def __init__(self, unshare, address=None):
        self.address = address
        idle = ["sh", "-c", "ip link set lo up && echo up && exec cat"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = subprocess.Popen([*unshare, *idle], **pipes)
        if not self._holder.stdout.readline():
            self.close()
            pytest.skip("this system allows no network namespace")
        self.pid = str(self._holder.pid)
        self.prefix = [*_ENTER, self.pid]

    def ip(self, *commands):
        lines = "\n".join(commands)
        subprocess.run([*self.prefix, "ip", "-batch", "-"], input=lines, text=True, check=True)

    def close(self):
        self._holder.communicate()


class Network:
    """Hosts that are joined by a switch."""

    def __init__(self):
        if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
            pytest.skip("it needs unshare, nsenter and ip")
        self._switch, self._hosts = Host(["unshare", "-rn"]), []
        self._switch.ip("link add switch up type bridge")

    def add_host(self):
        port = f"port{len(self._hosts)}"
        host = Host([*self._switch.prefix, "unshare", "-n"], f"192.0.2.{len(self._hosts) + 1}")
        self._hosts.append(host)
        self._switch.ip(f"link add {port} up master switch type veth peer eth0 netns {host.pid}")
        host.ip(f"address add {host.address}/24 dev eth0", "link set eth0 up")
        return host

    def connect(self, host, is_connected):
        """Cuts a host's link, or mends it. Neither side is told: its packets just vanish."""
        master = "master switch" if is_connected else "nomaster"
        self._switch.ip(f"link set port{self._hosts.index(host)} {master}")

    def close(self):
        for host in (*self._hosts, self._switch):
            host.close()
