"""Someone at the console, as an HTTP client."""

import html
import re

import httpx
from argon2 import PasswordHasher

from lowtide.admin.accounts import COMMAND_LINE, set_account
from lowtide.store.study.accounts import Account, AccountStore
from lowtide.store.study.audit import AuditLog

PASSWORD = "a password for the tests"
HOSTILE = """<img src=x onerror="document.title='ran'"><script>document.title='ran'</script>"""
HOSTILE_ID = """../"><script>document.title='ran'</script>&id=x#"""


class Staffer:
    def __init__(self, address, transport=None):
        self.http = httpx.Client(base_url=address, timeout=60, trust_env=False, transport=transport)

    def csrf(self):
        return re.search(r'name="csrf" value="(.+?)"', self.http.get("/sign-in").text)[1]

    def post(self, path, **fields):
        return self.http.post(path, data={"csrf": self.csrf(), **fields})

    def form(self, page, action):
        """Return the hidden fields of a page's last form with this action."""
        found = re.findall(rf'action="{action}(?:[?#].*?)?"(.*?)</form>', self.page(page), re.S)
        hidden = re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', found[-1])
        return {name: html.unescape(value) for name, value in hidden}

    def sign_in(self, name, password=PASSWORD, **fields):
        return self.post("/sign-in", name=name, password=password, **fields)

    def page(self, path, **query):
        response = self.http.get(path, params=query or None)
        assert response.status_code == 200, response.text
        return response.text

    def words(self, path, **query):
        return visible(self.page(path, **query))

    def alert_links(self, **query):
        return re.findall(r'href="(/alerts/\w+)"', self.page("/", **query))

    def people(self, path, **query):
        return [
            html.unescape(id_) for id_ in re.findall("<bdi>(.*?)</bdi>", self.page(path, **query))
        ]


def signed_in(store, address, name, role):
    set_account(store, name, role, PASSWORD, COMMAND_LINE)
    staffer = Staffer(address)
    assert staffer.sign_in(name).status_code == 303
    return staffer


def quick_account(store, name, role="reviewer"):
    """Store an account whose password takes no time to check."""
    account = Account(name, role, PasswordHasher(1, 8, 1).hash(PASSWORD))
    AccountStore(store).save(account)
    return account


def logged(store, words=""):
    """Return the audit log's entries that hold the words, oldest first."""
    lines = [
        f"{each.user} {each.action}" + (f" ({each.address})" if each.address else "")
        for page in AuditLog(store).pages()
        for each in page
    ]
    return [line for line in reversed(lines) if words in line]


def visible(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())
