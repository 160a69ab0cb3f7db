"""A throwaway certificate authority."""

import ssl
from datetime import datetime
from pathlib import Path

import trustme


class Authority:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._ca = trustme.CA()
        self.file = str(folder / "ca.crt")
        self._ca.cert_pem.write_to_path(self.file)

    def files(self, name: str = "127.0.0.1") -> dict[str, str]:
        """A server's certificate and key, as the `tls` of a listener."""
        issued = self._ca.issue_cert(name)
        certificate, key = str(self._folder / f"{name}.crt"), str(self._folder / f"{name}.key")
        issued.cert_chain_pems[0].write_to_path(certificate)
        issued.private_key_pem.write_to_path(key)
        return {"certFile": certificate, "keyFile": key}

    def server(self, name: str = "127.0.0.1") -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._ca.issue_cert(name).configure_cert(context)
        return context

    def client(self) -> ssl.SSLContext:
        """Trusts this authority and no other."""
        return ssl.create_default_context(cafile=self.file)

    def client_as(self, user: str, until: datetime | None = None) -> ssl.SSLContext:
        """A client with a certificate, in the group `team`."""
        context = self.client()
        self._ca.issue_cert(
            "client.test", common_name=user, organization_name="team", not_after=until
        ).configure_cert(context)
        return context
