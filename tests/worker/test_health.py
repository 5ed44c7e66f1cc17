import socket
from http.client import HTTPConnection

import pytest
from prometheus_client import CollectorRegistry

from signalbox.worker import health

LOOPBACKS = ["127.0.0.1", "::1"] if socket.has_dualstack_ipv6() else ["127.0.0.1"]


def statuses(host, addresses):
    with health.serve(host, 0, CollectorRegistry(), {"/healthz": lambda: True}) as server:
        connections = [HTTPConnection(address, server.server_port, timeout=10) for address in addresses]
        for connection in connections:
            connection.request("GET", "/healthz")
        found = {connection.getresponse().status for connection in connections}
        server.shutdown()
    return found


@pytest.mark.parametrize(("host", "addresses"), [("::", LOOPBACKS), *((each, [each]) for each in LOOPBACKS)])
def test_probes_answer_on_either_family(host, addresses):
    assert statuses(host, addresses) == {200}


def test_the_image_starts_where_ipv6_is_turned_off(monkeypatch):
    monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: False)
    assert statuses("::", ["127.0.0.1"]) == {200}
