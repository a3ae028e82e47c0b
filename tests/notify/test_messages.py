"""What reaches a recipient's server, and how long that server may take."""

import re
import string
import threading
from itertools import product
from typing import get_args

import pytest
from apprise import URLBase
from apprise.plugins.email import NotifyEmail

from lowtide.config import Study
from lowtide.events.alerts import ALERT_KINDS
from lowtide.monitoring.status_poller import StreamTrouble
from lowtide.notify import recipients
from lowtide.notify.messages import Messages
from lowtide.notify.recipients import Recipient
from lowtide.store.notifications import Reason
from tests.mailbox import mailbox
from tests.monitoring.services import eventually
from tests.webhook import https_webhook

# The ASCII characters that take one place in an SMS: 3GPP TS 23.038's default alphabet.
GSM = set(string.ascii_letters + string.digits + " \r\n@$_!\"#%&'()*+,-./:;<=>?")
PREFIX, CONSOLE = "mood_study-2027", "https://low-tide.clinic.example.org"
MESSAGES, ID = Messages(PREFIX, CONSOLE), "0123456789abcdef" * 2
LINK = f"{CONSOLE}/alerts/{ID}"
URGENT = MESSAGES.about_alert(ID, "urgent", "self_harm", "raised", simulated=False)


@pytest.fixture
def hooks(tmp_path, monkeypatch):
    with https_webhook(tmp_path) as server:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", server.ca_file)
        yield server


def test_every_message_about_an_alert_or_a_trouble_fits_one_sms():
    assert len(PREFIX + CONSOLE) == 50
    tasks = [*Study().labels.all_tasks, "change"]
    for message in [
        *(
            MESSAGES.about_alert(ID, kind, task, reason, simulated=True)
            for kind, task, reason in product(ALERT_KINDS, tasks, get_args(Reason))
        ),
        *map(MESSAGES.about_stream, [*StreamTrouble, None]),
        *(MESSAGES.about_notifier(is_down=is_down) for is_down in (True, False)),
        *(MESSAGES.about_recipients(is_failing=is_failing) for is_failing in (True, False)),
    ]:
        sms = f"{message.title}\r\n{message.text}\n{message.link}"  # As Apprise joins them.
        assert len(sms) <= 160 and set(sms) <= GSM and CONSOLE in sms, sms


@pytest.mark.parametrize(
    ("url", "link"),
    [
        ("workflows://{server}/flow/signature", f"]({LINK})"),  # Teams
        ("rockets://web/token@{server}", f"]({LINK})"),
        ("jsons://{server}?format=markdown", f"]({LINK})"),
        ("jsons://{server}?format=html", f'<a href="{LINK}">'),
        ("jsons://{server}", f"\n{LINK}"),
    ],
)
def test_a_link_arrives_unescaped(hooks, url, link):
    assert (
        Recipient("ann", url.format(server=f"127.0.0.1:{hooks.server_port}")).send(URGENT) is None
    )
    ((_, body),) = hooks.taken
    arrived = str(body).replace("\\n", "\n")
    assert link in arrived and f"{PREFIX}: an urgent alert" in arrived
    assert not re.search(r"\\|&\w+;", arrived)


def test_a_link_is_not_cut_where_a_service_has_too_little_room(hooks):
    recipient = Recipient("ann", hooks.url("sms?overflow=truncate"))
    recipient._services[0].body_maxlen = len(LINK) + 5
    assert recipient.send(URGENT) is None
    assert hooks.taken[-1][1]["message"] == LINK


def test_a_server_that_is_slower_than_apprise_expects_has_taken_the_message(hooks, monkeypatch):
    monkeypatch.setattr(URLBase, "socket_read_timeout", 0.05)  # For Apprise's 4 s.
    monkeypatch.setattr(NotifyEmail, "socket_connect_timeout", 0.05)  # For its 15 s.
    hooks.answers["slow"] = answer = threading.Event()
    threading.Thread(target=lambda: (eventually(lambda: hooks.tried), later(answer))).start()
    assert Recipient("ann", hooks.url("slow")).send(URGENT) is None
    with mailbox() as mail:
        mail.delay_s = 0.2
        assert Recipient("bo", mail.url("bo")).send(URGENT) is None
    assert len(hooks.taken) == len(mail.emails) == 1


def later(event):
    threading.Timer(0.2, event.set).start()


def test_a_time_out_is_named_and_servers_that_hang_hold_up_no_other(hooks, monkeypatch):
    hooks.answers["hung"] = release = threading.Event()
    with monkeypatch.context() as patch, mailbox() as mail:
        patch.setattr(recipients, "_TIMEOUT_S", 0.01)
        mail.delay_s = 1
        # Apprise's pool has at most 32 threads.
        for url in [mail.url("bo"), *[hooks.url("hung")] * 32]:
            assert Recipient("bo", url).send(URGENT) == "no answer in 0.01 s"
    assert Recipient("ann", hooks.url("ann")).send(URGENT) is None
    assert [path for path, _ in hooks.taken] == ["ann"]
    release.set()
