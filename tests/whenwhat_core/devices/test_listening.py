"""Where process 0 listens. No name is really looked up, and no port is opened."""

import socket

import pytest

from whenwhat_core.devices.hosts import listening_address
from whenwhat_core.errors import InputError


@pytest.fixture(autouse=True)
def names(monkeypatch):
    known = {"localhost": "127.0.0.1", "debian": "127.0.1.1", "node": "192.0.2.1"}

    def resolve(host, port):
        if host not in known:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (known[host], 0))]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]", "localhost", "192.0.2.1", "node"])
def test_it_listens_only_where_it_was_told_to(host):
    assert listening_address(f"{host}:9000") == f"{host}:9000"


def test_a_name_that_is_loopback_only_on_its_own_machine_is_not_bound_to():
    assert listening_address("debian:9000") is None


def test_an_unknown_name_is_explained():
    with pytest.raises(InputError, match="cannot resolve 'typo'"):
        listening_address("typo:9000")
