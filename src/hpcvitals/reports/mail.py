"""Sending mail."""

import os
import re
import smtplib
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email import policy
from email.message import EmailMessage
from email.utils import formatdate, getaddresses, make_msgid
from pathlib import Path
from typing import Literal

from hpcvitals.errors import InputError
from hpcvitals.reports.groups import shorten
from hpcvitals.text import printable

_TIMEOUT = 30


@dataclass(frozen=True, kw_only=True)
class Mailer:
    """The fields are the inventory's mail variables."""

    mail_to: tuple[str, ...] = ()
    mail_from: str | None = None
    smtp_host: str = "localhost"
    smtp_port: int | None = None
    smtp_tls: str = "auto"
    smtp_ca_file: str | None = None

    def admins(self) -> list[str]:
        # Commas separate addresses, and so do blanks between bare ones.
        fields = [text if "<" in text else re.sub(r"(@[^\s,]+)\s+", r"\1,", text).strip(", ") for text in self.mail_to]
        found = list(dict.fromkeys(address for _, address in getaddresses(fields)))
        if not found:
            raise InputError("there is nobody to mail: give --mail-to, or an inventory with hpcvitals_mail_to")
        stray_blank = any(re.search(r"\w\s+\w", field) for field in fields if "<" not in field)
        if stray_blank or not all(re.fullmatch(r"[^\s@]+(@[^\s@]+)?", address) for address in found):
            raise InputError(f"{', '.join(self.mail_to)} is not a list of mail addresses")
        return found

    def message(self, subject: str, to: list[str], text: str) -> EmailMessage:
        message = EmailMessage(policy.default.clone(refold_source="none"))
        # A mail reader would decode "=?utf-8?q?...?=" in a drain reason, line breaks and all.
        subject = shorten(printable(f"[hpcvitals] {subject}").replace("=?", "= ?"), 200)
        try:
            if subject.isascii():  # Python folds some lengths before the first word, and filters then miss it.
                message.set_raw("Subject", subject)
            else:
                message["Subject"] = subject
            message["From"] = self.mail_from or f"hpcvitals@{socket.gethostname()}"
            message["To"] = ", ".join(to)
        except ValueError as error:
            raise InputError(f"mail was not delivered: {error}") from error
        message["Date"] = formatdate(localtime=True)
        message["Message-ID"] = make_msgid(domain=socket.gethostname())
        message["Auto-Submitted"] = "auto-generated"
        message.set_content(text, cte="quoted-printable")
        return message

    def _connect(self, port: int, must_encrypt: bool) -> smtplib.SMTP:
        ca_file = Path(self.smtp_ca_file).expanduser() if self.smtp_ca_file else None
        try:
            context = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise InputError(f"hpcvitals_smtp_ca_file {ca_file} cannot be used: {error.strerror}") from error
        name = socket.gethostname()  # Left to itself, smtplib waits on DNS for it.
        if self.smtp_tls == "ssl" or (self.smtp_tls == "auto" and port == 465):
            return smtplib.SMTP_SSL(self.smtp_host, port, name, timeout=_TIMEOUT, context=context)
        server = smtplib.SMTP(self.smtp_host, port, name, timeout=_TIMEOUT)
        try:
            server.ehlo_or_helo_if_needed()
            if self.smtp_tls != "none" and server.has_extn("starttls"):
                server.starttls(context=context)
            elif must_encrypt:
                raise InputError("it would go unencrypted, and a login or hpcvitals_smtp_tls forbids that")
        except BaseException:
            server.close()
            raise
        return server

    @contextmanager
    def connected(self) -> Iterator[smtplib.SMTP]:
        """Whatever goes wrong with the server inside becomes one sentence."""
        port = self.smtp_port or (465 if self.smtp_tls == "ssl" else 25)
        user, password = os.environ.get("HPCVITALS_SMTP_USER"), os.environ.get("HPCVITALS_SMTP_PASSWORD")
        server = None
        try:
            if bool(user) != bool(password):
                raise InputError("set both HPCVITALS_SMTP_USER and HPCVITALS_SMTP_PASSWORD, or neither")
            server = self._connect(port, must_encrypt=bool(user) or self.smtp_tls == "starttls")
            if user and password:
                server.login(user, password)
            yield server
            with suppress(OSError):  # The mail is accepted, however the server takes its leave.
                server.quit()
        except (InputError, OSError, ValueError) as error:
            raise InputError(f"mail was not delivered through {self.smtp_host}:{port}: {_why(error)}") from error
        finally:
            if server:
                server.close()

    def send(self, message: EmailMessage, accepted: Callable[[], None] = lambda: None) -> None:
        """Calls `accepted` as soon as the server has taken it for anyone."""
        with self.connected() as server:
            refused = server.send_message(message)
            accepted()
        if refused:
            raise InputError(f"mail was not delivered to {', '.join(refused)}: {self.smtp_host} refused the address")


def offer(server: smtplib.SMTP, message: EmailMessage) -> Literal["accepted", "refused", "deferred"]:
    """For mail to one address. A refusal is for good, and neither it nor a delay keeps others' mail back."""
    try:
        server.send_message(message)
    except smtplib.SMTPRecipientsRefused as error:
        return "refused" if all(code >= 500 for code, _ in error.recipients.values()) else "deferred"
    except smtplib.SMTPDataError as error:
        return "refused" if error.smtp_code >= 500 else "deferred"
    return "accepted"


def _why(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}); see hpcvitals_smtp_ca_file"
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return f"it refused {', '.join(error.recipients)}"
    if isinstance(error, smtplib.SMTPResponseException):
        said = error.smtp_error.decode(errors="replace") if isinstance(error.smtp_error, bytes) else error.smtp_error
        return f"it answered {error.smtp_code} {said}"
    return (isinstance(error, OSError) and error.strerror) or str(error)
