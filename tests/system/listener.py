"""An agent that listens, and a client that speaks plain HTTP to it."""

import contextlib
import http.client
import json
import ssl
from typing import Any

from tests.harness import Agent, Authority
from tests.harness.ends import TOKEN

VERSION = "2"
PATHS = ["/main", "/theirs/offer"]

Certificate = dict[str, str] | None


class Listener:
    """An agent with TLS that publishes main and secret, and takes the offer of theirs from the peer box."""

    def __init__(self, agent: Agent, authority: Authority) -> None:
        self.agent = agent
        self.authority = authority
        rights = {"publications": ["main"], "offers": ["theirs"]}
        self.peers = {"box": {"token": TOKEN, **rights}, "named": rights}
        self.peers["reader"] = {"token": f"reader-{TOKEN}", "publications": ["secret"]}
        self.configure()
        agent.start()

    def configure(self) -> None:
        agent = self.agent
        agent.configure(
            publications={name: {"source": agent.source.url} for name in ("main", "secret")},
            subscriptions={
                "all": {
                    "from": "peer://*/theirs",
                    "target": agent.target.url,
                    "origin_column": "box",
                    "deletes": "apply",
                }
            },
            listen=agent.address,
            tls=self.authority.for_loopback() | {"client_ca": self.authority.ca},
            peers=self.peers,
        )

    def open(self, certificate: Certificate = None) -> contextlib.closing[http.client.HTTPSConnection]:
        context = ssl.create_default_context(cafile=self.authority.ca)
        if certificate:
            context.load_cert_chain(certificate["cert"], certificate["key"])
        return contextlib.closing(
            http.client.HTTPSConnection("127.0.0.1", self.agent.port, context=context, timeout=60)
        )

    def post(
        self,
        path: str,
        token: str | None = None,
        certificate: Certificate = None,
        version: str | None = VERSION,
        **more: str,
    ) -> tuple[int, str]:
        """Returns the status and the error of a request whose body is no message."""
        headers = {"Authorization": token and f"Bearer {token}", "Runnel-Protocol": version} | more
        with self.open(certificate) as connection:
            connection.request("POST", path, b"?", {name: v for name, v in headers.items() if v is not None})
            response = connection.getresponse()
            return response.status, json.dumps(json.loads(response.read())["error"])

    def statuses(self, **identity: Any) -> set[int]:
        return {self.post(path, **identity)[0] for path in PATHS}

    def admits(self, **identity: Any) -> bool:
        """An admitted request gets as far as its body, which is bad."""
        statuses = self.statuses(**identity)
        assert statuses in ({400}, {401})
        return statuses == {400}
