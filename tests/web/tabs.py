"""A page's forms, filled in and sent as a browser would."""

from dataclasses import dataclass, field, replace
from html.parser import HTMLParser
from secrets import token_hex


@dataclass
class Form:
    staffer: object
    action: str
    fields: dict = field(default_factory=dict)
    """Each name's values."""
    buttons: dict = field(default_factory=dict)
    """By its words, the field that each adds."""
    has_inputs: bool = False

    def send(self, **typed):
        return self.staffer.http.post(self.action, data=self.fields | typed)

    def anew(self):
        """Return the same form as another tab has it, or as it is once its answer has expired."""
        return replace(self, fields=self.fields | {"submission": token_hex()})


class _Forms(HTMLParser):
    def __init__(self, staffer, page):
        super().__init__()
        self.staffer, self.found = staffer, []
        self.form = self.select = self.button = None
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        has = dict(attributes)
        name, value = has.get("name"), has.get("value") or ""
        if tag == "form" and has.get("method") == "post":
            self.form = Form(self.staffer, has["action"])
            self.found.append(self.form)
        elif self.form and tag == "button":
            self.button = {name: value} if name else {}
        elif self.form and tag == "option":
            if "selected" in has or not self.form.fields[self.select]:
                self.form.fields[self.select] = [value]
        elif self.form and tag in ("input", "select", "textarea"):
            values = self.form.fields.setdefault(name, [])
            self.form.has_inputs |= has.get("type") != "hidden"
            if tag == "select":
                self.select = name
            elif has.get("type") not in ("checkbox", "radio") or "checked" in has:
                values.append(value)

    def handle_data(self, data):
        if self.button is not None:
            self.form.buttons[data.strip()], self.button = self.button, None

    def handle_endtag(self, tag):
        self.form = None if tag == "form" else self.form


def forms_of(staffer, page):
    return _Forms(staffer, page).found


def open_form(staffer, address, button, about=""):
    """Return a page's first form that has the button, or of several the one that holds `about`."""
    found = [each for each in forms_of(staffer, staffer.page(address)) if button in each.buttons]
    return max(found, key=lambda each: [about] in each.fields.values())


def question_in(staffer, response):
    """Return the form with which a page asks for confirmation, if it does."""
    found = forms_of(staffer, response.text)
    return next((each for each in found if "is_confirmed" in each.fields), None)
