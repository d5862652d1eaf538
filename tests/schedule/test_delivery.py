import socket
import ssl
import subprocess
from contextlib import contextmanager
from email import message_from_bytes, policy

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.store.support import MONDAY, NEXT_MONDAY, edit, file_project, hook

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH")


class Mailbox:
    def __init__(self):
        self.messages, self.refused = [], set()

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refused:
            return "450 Try later"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.messages.append((*envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
        return "250 OK"


@contextmanager
def smtp(**options):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Controller(Mailbox(), "127.0.0.1", port, ready_timeout=60, server_hostname="localhost", **options)
    server.start()
    server.handler.address = f"127.0.0.1:{port}"
    try:
        yield server.handler
    finally:
        server.stop()


def email(url, to=("ann@example.com",)):
    return {"email": {"to": to, "sender": "liftwise@example.com", "smtp": url}}


def everything_written(root):
    files = [path for folder in (".liftwise", "reports/site") for path in (root / folder).rglob("*") if path.is_file()]
    return b"".join(path.read_bytes() for path in files)


def test_a_failed_delivery_is_retried_and_a_finished_one_is_not_repeated(tmp_path, cli, monkeypatch):
    with smtp() as mail, hook() as slack, hook() as generic:
        monkeypatch.setenv("SLACK", f"{slack.url}/hunter2")
        deliver = email(f"smtp://{mail.address}", ["ann@example.com", "bob@example.com"])
        project = file_project(tmp_path, deliver=deliver | {"slack": "${SLACK}", "webhook": f"{generic.url}/hunter2"})
        slack.status, mail.refused = 500, {"bob@example.com"}
        call = cli("schedule", "--now", MONDAY)
        assert call.status == 1 and "HTTP 500" in call.err and "SMTP 450" in call.err
        assert (len(mail.messages), len(slack.posts), len(generic.posts)) == (1, 0, 1)
        assert b"hunter2" not in everything_written(tmp_path) + (call.out + call.err).encode()
        slack.status, mail.refused = 200, set()
        assert [cli("schedule", "--now", "2026-01-13").status for _ in range(2)] == [0, 0]
    assert [to for to, _ in mail.messages] == ["ann@example.com", "bob@example.com"]
    assert (len(slack.posts), len(generic.posts), len(project.history("test"))) == (1, 1, 1)


def test_a_slot_that_failed_goes_out_before_the_next_but_not_to_a_newcomer(tmp_path, cli):
    with hook() as old, hook() as new:
        file_project(tmp_path, deliver={"webhook": old.url})
        old.status = 302
        assert cli("schedule", "--now", MONDAY).status == 1
        old.status = 200
        edit(tmp_path, "reports/weekly.yaml", deliver={"webhook": [old.url, new.url.replace("//", "//me:p%40ss@")]})
        assert cli("schedule", "--now", NEXT_MONDAY).status == 0
    assert [[post["as_of"][:10] for post in each.posts] for each in (old, new)] == [
        ["2026-01-12", "2026-01-19"],
        ["2026-01-19"],
    ]
    assert new.headers[0]["Authorization"] == "Basic bWU6cEBzcw=="


@pytest.mark.parametrize(
    "url", ["hunter2", "file:///hunter2", "http://127.0.0.1:hunter2", "{url}/hunter2 é", "${{NO}}"]
)
def test_a_wrong_url_fails_its_own_delivery_and_is_not_repeated(tmp_path, cli, url):
    with hook() as server:
        file_project(tmp_path, [], deliver={"slack": url.format(url=server.url), "webhook": server.url})
        call = cli("schedule", "--now", MONDAY)
    assert call.status == 1 and "not delivered to slack" in call.err and len(server.posts) == 1
    assert b"hunter2" not in everything_written(tmp_path) + call.err.encode()


def test_users_text_stays_text_in_mail_and_slack(tmp_path, cli):
    title = "Größe <b>x</b> <!channel> *&*\r\nBcc: eve@example.com =?utf-8?q?=0AX-Extra:_1?="
    with smtp() as mail, hook() as slack:
        deliver = email(f"smtp://{mail.address}") | {"slack": slack.url}
        project = file_project(tmp_path, title=title, deliver=deliver, site_url="https://example.com/site")
        edit(tmp_path, "experiments/test.yaml", title=title)
        assert cli("report").status == 0 and not slack.posts
        assert cli("report", "--send", "--as-of", MONDAY).status == 0
    ((_, message),), (post,) = mail.messages, slack.posts
    assert message["Subject"].startswith("Größe <b>x</b> <!channel> *&* Bcc:") and not message.defects
    assert message["Subject"].endswith("12 Jan 2026: 1 ready to decide") and not {"Bcc", "X-Extra"} & {*message}
    text, html = (message.get_body([kind]).get_content() for kind in ("plain", "html"))
    link = f"https://example.com/site/runs/{project.history('test')[0].run}.html"
    assert "<b>x</b>" in text and "&lt;b&gt;x" in html and "<b>x" not in html and link in text and link in html
    *sections, ours = (block["text"] for block in post["blocks"])
    assert {section["type"] for section in sections} == {"plain_text"} and ours["text"].endswith("|Open the digest>")
    assert "&lt;!channel&gt;" in sections[0]["text"] and "<!channel>" not in str(post)


@pytest.mark.parametrize(("scheme", "option"), [("smtp", "tls_context"), ("smtps", "ssl_context")])
def test_a_password_goes_only_to_a_server_whose_certificate_is_trusted(tmp_path, cli, monkeypatch, scheme, option):
    key, certificate, logins = tmp_path / "key.pem", tmp_path / "certificate.pem", []
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    subprocess.run([*make.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate], check=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)

    def authenticator(server, session, envelope, mechanism, login):
        logins.append(login.password)
        return AuthResult(success=login.password == b"hunter2/", handled=False)

    with smtp(authenticator=authenticator, auth_require_tls=scheme == "smtp", **{option: context}) as mail:
        file_project(tmp_path, [], deliver=email(f"{scheme}://me:${{PASSWORD}}@{mail.address}"))
        monkeypatch.setenv("PASSWORD", "hunter2")
        untrusted = cli("schedule", "--now", MONDAY)
        assert "CERTIFICATE_VERIFY_FAILED" in untrusted.err and not logins
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        refused = cli("schedule", "--now", MONDAY)
        assert "refused the user name and password" in refused.err
        assert b"hunter2" not in everything_written(tmp_path) + (untrusted.err + refused.err).encode()
        monkeypatch.setenv("PASSWORD", "hunter2%2F")
        assert cli("schedule", "--now", MONDAY).status == 0 and len(mail.messages) == 1


def test_mail_leaves_the_machine_unencrypted_only_when_asked(tmp_path, cli, monkeypatch):
    monkeypatch.setattr("liftwise.schedule.delivery._LOOPBACK", ())
    with smtp() as mail:
        file_project(tmp_path, [], deliver=email(f"smtp://{mail.address}"))
        assert "offers no encryption" in cli("schedule", "--now", MONDAY).err and not mail.messages
        edit(tmp_path, "reports/weekly.yaml", deliver=email(f"smtp+plain://{mail.address}"))
        assert cli("schedule", "--now", MONDAY).status == 0 and len(mail.messages) == 1
