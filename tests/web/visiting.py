"""A user without a browser: reads pages, and sends their forms as a browser would."""

from html.parser import HTMLParser

from callstep.api.access import Access, Key, Keys, Role

SECRET = "a-secret-of-some-length"
_INLINE = ("a", "bdi", "code")


def with_keys(**roles):
    roles = roles or {"root": Role.ADMIN, "viewer": Role.READ, "dana": Role.REPLY}
    return Access(keys=Keys(Key(id, f"{SECRET}-{id}", role) for id, role in roles.items()))


class Page(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.response, self.status, self.html = response, response.status_code, response.text
        self.path = response.request.full_path
        self.elements, self.forms, self._words, self._textarea = [], [], [], None
        self.feed(self.html)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        found = dict(attributes)
        self.elements.append((tag, found))
        self._words.append("" if tag in _INLINE else " ")
        if tag == "form":
            self.forms.append((found.get("action", self.path), {}))
        elif tag in ("select", "textarea"):
            self._name, self._textarea = found["name"], tag == "textarea"
            self.forms[-1][1][self._name] = ""
        elif tag == "option" and "selected" in found:
            self.forms[-1][1][self._name] = found.get("value")
        elif tag == "input" and (
            found.get("type") not in ("radio", "checkbox") or "checked" in found
        ):
            self.forms[-1][1][found["name"]] = found.get("value", "")

    def handle_endtag(self, tag):
        self._textarea = False
        self._words.append("" if tag in _INLINE else " ")

    def handle_data(self, data):
        self._words.append(data)
        if self._textarea:
            self.forms[-1][1][self._name] = data.removeprefix("\n")

    def links(self, containing="", **attributes):
        return [
            found["href"]
            for tag, found in self.elements
            if tag == "a" and containing in found["href"] and attributes.items() <= found.items()
        ]

    def form(self, containing):
        [found] = [form for form in self.forms if containing in form[0]]
        return found


class Guest:
    def __init__(self, app):
        self.client = app.test_client()

    def open(self, path):
        return Page(self.client.get(path.partition("#")[0], follow_redirects=True))

    def send(self, form, typed=None, **options):
        action, fields = form
        data = fields | (typed or {})
        response = self.client.post(action, data=data, **options)
        if response.status_code == 307:  # The test client would follow it with an empty body.
            return self.send((response.location, data), **options)
        return self.open(response.location) if response.status_code == 303 else Page(response)

    def sign_in(self, id, secret=None, at="/sign-in"):
        typed = {"key": id, "secret": secret or f"{SECRET}-{id}"}
        return self.send(self.open(at).form("sign-in"), typed)
