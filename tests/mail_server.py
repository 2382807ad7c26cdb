"""A real SMTP server on loopback."""

import asyncio
import email
import email.policy
import socket
import ssl

import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self, tmp_path):
        self.port, self.received, self.logins = free_port(), [], []
        self._authority, self.ca_file = trustme.CA(), tmp_path / "ca.pem"
        self._authority.cert_pem.write_to_path(self.ca_file)
        self.controller = None
        self.busy = False  # It asks everyone to try later.
        self.delay = 0

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.controller:
            self.controller.stop()

    def start(self, certificate_for=None, tls="tls_context", **options):
        if certificate_for:
            options[tls] = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            self._authority.issue_cert(certificate_for).configure_cert(options[tls])
        self.controller = Controller(
            self, hostname="127.0.0.1", port=self.port, server_hostname="test", authenticator=self._login, **options
        )
        self.controller.start()

    def _login(self, server, session, envelope, mechanism, data):
        self.logins.append(data.login)
        return AuthResult(success=data.password == b"s3cret", handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("gone@"):
            return "550 no such user"
        if self.busy:
            return "451 try later"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        await asyncio.sleep(self.delay)
        self.received.append(
            (envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default))
        )
        return "250 OK"
