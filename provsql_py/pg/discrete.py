"""The SQL functions of finite discrete models."""

import re

from cachetools import LRUCache

from provsql_py.discrete.network import Columns, Network
from provsql_py.errors import UnknownObject
from provsql_py.pg import store

_KIND = "discrete"
_HANDLE = re.compile(r'\{"discreteModel": "([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"\}')
_CACHED_CHARACTERS = 2**24
_SMALLEST_CHARGE = 2**18


def _charge(network: Network) -> int:
    return min(_SMALLEST_CHARGE + len(network.text), _CACHED_CHARACTERS)


_networks: LRUCache[str, Network] = LRUCache(_CACHED_CHARACTERS, getsizeof=_charge)


def _network(model: str) -> Network:
    """The network of a model's JSON or of its handle, cached by that text."""
    handle = _HANDLE.fullmatch(model)
    network = _networks.get(model)
    if network is None:
        network = _networks[model] = Network(_stored_text(handle[1]) if handle else model)
    elif handle:
        store.require(handle[1])
    return network


def _stored_text(token: str) -> str:
    kind, body = store.get(token)
    if kind != _KIND:
        raise UnknownObject(f"DISCRETE_INVALID: model: token {token} names no discrete model")
    return body.decode(errors="replace")


def handle(model: str) -> str:
    network = _network(model)
    network.check_total()
    token = store.put(_KIND, network.text.encode())
    return f'{{"discreteModel": "{token}"}}' if token else model


def posterior(model: str | None, evidence: str | None, queries: str | None) -> str | None:
    return None if model is None else _network(model).posterior_report(evidence, queries)


def marginals(model: str | None, evidence: str | None, queries: str | None) -> Columns | None:
    return None if model is None else _network(model).marginal_columns(evidence, queries)


def most_probable(model: str | None, evidence: str | None) -> str | None:
    return None if model is None else _network(model).most_probable_report(evidence)


def log_evidence(model: str | None, evidence: str | None) -> float | None:
    return None if model is None else _network(model).log_evidence(evidence)


def from_bif(text: str) -> str:
    from provsql_py.discrete.bif import model_from_bif

    return model_from_bif(text)
