"""A real Dovecot on loopback, with one account, run by an ordinary user from a temporary folder."""

import grp
import imaplib
import os
import pwd
import re
import shutil
import socket
import ssl
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email import message_from_bytes
from email.policy import default
from pathlib import Path

from support import real_servers, unprivileged
from support.rig import eventually

_SETTINGS = """
protocols = imap
listen = 127.0.0.1
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
default_internal_user = {user}
default_login_user = {user}
default_internal_group = {group}
first_valid_uid = 1
ssl = required
service anvil {{
  chroot =
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = 0
  }}
  inet_listener imaps {{
    port = {port}
  }}
}}
namespace inbox {{
  inbox = yes
{mailboxes}
}}
"""
_MAILBOX = "mailbox {0} {{\n auto = create\n special_use = \\{0}\n}}"
_BEFORE_2_4 = """
mail_location = maildir:~/mail
ssl_cert = <{folder}/server.pem
ssl_key = <{folder}/server.pem
passdb {{
  driver = passwd-file
  args = {folder}/accounts
}}
userdb {{
  driver = passwd-file
  args = {folder}/accounts
}}
"""
_SINCE_2_4 = """
dovecot_config_version = 2.4.0
dovecot_storage_version = 2.4.0
mail_driver = maildir
mail_path = ~/mail
ssl_server_cert_file = {folder}/server.pem
ssl_server_key_file = {folder}/server.pem
passdb passwd-file {{
  passwd_file_path = {folder}/accounts
}}
userdb passwd-file {{
  passwd_file_path = {folder}/accounts
}}
"""


@dataclass
class Dovecot:
    """Its methods go straight to the server, past any broker."""

    port: int
    context: ssl.SSLContext
    login: tuple

    @contextmanager
    def _imap(self):
        with imaplib.IMAP4_SSL("127.0.0.1", self.port, ssl_context=self.context) as imap:
            imap.login(*self.login)
            yield imap

    def receive(self, message, mailbox="INBOX"):
        """Puts a message in a mailbox, and gives its UID."""
        with self._imap() as imap:
            _, [answer] = imap.append(mailbox, None, None, message.as_bytes())
        return re.search(r"APPENDUID \d+ (\d+)", answer.decode())[1]

    def messages(self, mailbox):
        with self._imap() as imap:
            _, [count] = imap.select(mailbox, readonly=True)
            parts = imap.fetch("1:*", "(BODY.PEEK[])")[1] if int(count) else []
        return [message_from_bytes(p[1], policy=default) for p in parts if isinstance(p, tuple)]


@contextmanager
def dovecot(authority, address, password):
    """Serves IMAP over TLS, with a certificate from `authority`."""
    program = real_servers.dovecot()
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), _free_port()
        shutil.copyfile(authority.issue("127.0.0.1"), folder / "server.pem")
        _configure(folder, program, port, address, password)
        unprivileged.hand_over(folder)
        command = [*unprivileged.command_prefix(folder), program, "-F", "-c", folder / "settings"]
        with (folder / "output").open("w") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output)

        def listening():
            assert process.poll() is None, (folder / "output").read_text()
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                return True

        try:
            eventually(listening, 60)
            context = ssl.create_default_context(cafile=authority.ca_file)
            yield Dovecot(port, context, (address, password))
        finally:
            process.terminate()
            process.wait(60)


def _configure(folder, program, port, address, password):
    account = pwd.getpwuid(os.geteuid() or unprivileged.NOBODY)
    group = grp.getgrgid(account.pw_gid)
    line = f"{address}:{{PLAIN}}{password}:{account.pw_uid}:{account.pw_gid}::{folder}\n"
    (folder / "accounts").write_text(line)
    version = subprocess.check_output([program, "--version"], text=True)
    template = (_BEFORE_2_4 if version.startswith("2.3") else _SINCE_2_4) + _SETTINGS
    mailboxes = "\n".join(map(_MAILBOX.format, ("Archive", "Drafts", "Sent")))
    settings = template.format(
        folder=folder, port=port, user=account.pw_name, group=group.gr_name, mailboxes=mailboxes
    )
    (folder / "settings").write_text(settings)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
