"""The console's application in the test's own process, and a reader that fills in its forms as a browser would."""

import re
from html.parser import HTMLParser
from urllib.parse import urljoin

import httpx2

from interlock.services.console.app import application
from interlock.services.console.auth import Auth
from tests.support.engine import until

_VOID = ("input", "img", "link", "meta", "br")


class Element:
    def __init__(self, tag, attributes=(), parent=None):
        self.tag, self.attributes, self.parent, self.children = tag, dict(attributes), parent, []

    def __getitem__(self, name):
        return self.attributes.get(name)

    @property
    def raw(self):
        return "".join(each if isinstance(each, str) else each.raw for each in self.children)

    @property
    def text(self):
        return " ".join(self.raw.split())

    def all(self, *tags, **attributes):
        for child in (each for each in self.children if isinstance(each, Element)):
            if (not tags or child.tag in tags) and attributes.items() <= child.attributes.items():
                yield child
            yield from child.all(*tags, **attributes)

    def part(self, id):
        return next(self.all(id=id), None)

    def links(self, prefix):
        """The ids that the links under a path lead to."""
        found = (re.match(f"{prefix}([^?/#]+)", each["href"]) for each in self.all("a"))
        return [each[1] for each in found if each]

    @property
    def value(self):
        if self.tag == "select":
            return next((each["value"] for each in self.all("option") if "selected" in each.attributes), "")
        if self.tag == "textarea":
            return self.raw.removeprefix("\n")
        return self["value"] or ("on" if self["type"] == "checkbox" else "")


class Page(Element, HTMLParser):
    def __init__(self, person, response):
        Element.__init__(self, "page")
        HTMLParser.__init__(self)
        self.person, self.status, self.url, self.html = person, response.status_code, str(response.url), response.text
        self._inside = self
        self.feed(self.html.replace("\r\n", "\n"))

    def handle_starttag(self, tag, attributes):
        self._inside.children.append(element := Element(tag, attributes, self._inside))
        self._inside = self._inside if tag in _VOID else element

    def handle_endtag(self, tag):
        assert self._inside.tag == tag, f"</{tag}> closes <{self._inside.tag}>"
        self._inside = self._inside.parent

    def handle_data(self, data):
        self._inside.children.append(data)

    def field(self, label):
        labelled = [self.part(each["for"]) for each in self.all("label") if each.text == label]
        return [*labelled, *self.all("input", **{"aria-label": label})][-1]

    def errors(self):
        """The error that stands beside each input, by the input's label."""
        labels = {each.text: self.part(f"{each['for']}-error") for each in self.all("label")}
        return {label: error.text for label, error in labels.items() if error}

    def form(self, caption, typed=None):
        """The address and the fields that pressing a button would post. True and False tick and untick a box."""
        button = form = next(each for each in self.all("button") if caption in (each.text, each["aria-label"]))
        while form.tag != "form":
            form = form.parent
        inputs = (each for each in form.all("input", "textarea", "select") if each["name"])
        data = {
            each["name"]: each.value for each in inputs if each["type"] != "checkbox" or "checked" in each.attributes
        }
        for label, text in (typed or {}).items():
            data[self.field(label)["name"]] = text and (self.field(label).value if text is True else text)
        data |= {button["name"]: button["value"]} if button["name"] else {}
        posted = {name: text.replace("\n", "\r\n") for name, text in data.items() if text is not False}
        return urljoin(self.url, form["action"] or ""), posted

    async def press(self, caption, typed=None):
        address, data = self.form(caption, typed)
        return Page(self.person, await self.person.http.post(address, data=data))

    async def follow(self, caption):
        return await self.person.open(
            urljoin(self.url, next(each for each in self.all("a") if each.text == caption)["href"])
        )

    async def once(self, words):
        """This page, loaded again until it says something."""

        async def saying():
            return words in (page := await self.person.open(self.url)).text and page

        return await until(saying)


class Person:
    def __init__(self, app):
        self.http = httpx2.AsyncClient(
            transport=httpx2.ASGITransport(app), base_url="http://console", follow_redirects=True, trust_env=False
        )

    async def open(self, path):
        return Page(self, await self.http.get(path))


class Site:
    def __init__(self, engine):
        self.engine, self.app, self._people = engine, None, {}

    async def open(self, principal, path="/"):
        if self.app is None:
            client = await self.engine.client()
            client.redact, self._auth, self.transport = True, Auth(client.project), client._opened[0]
            self._auth.provide_passwords()
            await self.transport.host()
            self.app = application(client, self.transport, self._auth)
        if principal not in self._people:
            self._people[principal] = person = Person(self.app)
            password = self.password(principal)
            await (await person.open("/sign-in")).press("Sign in", {"Principal": principal, "Password": password})
        return await self._people[principal].open(path)

    def password(self, principal):
        return (self._auth.folder / principal).read_text()

    async def close(self):
        for person in self._people.values():
            await person.http.aclose()
