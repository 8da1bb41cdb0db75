"""The limits of the book of incidents, and its file."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph.events.provenance import CauseLink, Provenance, TreeProcess
from ebph.incidents.book import MOST_INCIDENTS, Book
from ebph.incidents.store import IncidentStore, to_text

pytestmark = pytest.mark.host_only
NUMBERS = itertools.count()
TEXT = st.text(st.characters(), max_size=20)


def access(target, service="shop", severity="high"):
    fields = {"action": "exec", "target": target, "service": service, "refused": False}
    start = {"id": f"{next(NUMBERS):012x}", "time": "2026-01-01T00:00:00Z", "message": target}
    return start | fields | {"type": "new_access", "severity": severity, "why": target}


def in_request(request, at=0.0):
    return Provenance(at, at, [request], [CauseLink(request, 1)])


def test_a_scanner_opens_only_so_many_incidents():
    news = []
    book = Book(news.append)
    for number in range(500):
        book.file(access(f"/bin/tool{number}"), in_request(number))
    assert len(news) == 61 and "more kinds of alert" in news[-1].title
    assert book.get(news[-1].incident).incident.count == 440
    assert book.file(access("/bin/id", "mail"), Provenance())


def test_the_subject_with_the_most_incidents_gives_them_up():
    book = Book(lambda _: None)
    book.file(rare := access("/bin/id", "mail"), Provenance())
    for number in range(MOST_INCIDENTS + 20):
        book.file(access(f"/bin/tool{number}", f"shop{number % 30}"), Provenance())
    assert (len(list(book)), book.evicted) == (MOST_INCIDENTS, 21)
    assert book.get(rare["incident"])


def test_a_repeat_that_goes_on_to_something_new_is_news():
    book = Book(lambda _: None)
    assert book.file(first := access("/bin/sh"), in_request(1))
    assert not book.file(access("/bin/sh"), in_request(2))
    assert book.file(second := access("/bin/nc"), in_request(2))
    assert [book.get(each["incident"]).incident.count for each in (first, second)] == [1, 1]


def test_a_repeat_does_not_hide_new_calls_or_another_version_of_a_file():
    def anomaly(*calls):
        fields = {"key": "k", "sequence": [], "unexpected": [], "unexplained": list(calls)}
        return access("") | fields | {"type": "anomaly"}

    book = Book(lambda _: None)
    for request, calls, is_news in [(1, ("bind", "listen"), False), (2, ("bind",), False)]:
        book.file(access("/bin/sh"), in_request(request))
        assert book.file(anomaly(*calls), in_request(request)) == is_news
    assert book.file(anomaly("ptrace"), in_request(2))
    replaced = access("") | {"type": "replaced", "file": "/bin/shop"}
    assert [book.file(dict(replaced), Provenance(version=v)) for v in "aab"] == [True, False, True]


def test_a_request_that_turns_high_leaves_the_low_incident_that_it_shared():
    book = Book(lambda _: None)
    for request in (1, 2):
        book.file(low := access(f"/bin/known{request}", severity="low"), in_request(request))
    book.file(high := access("/bin/nc"), in_request(2))
    assert book.get(low["incident"]).incident.severity == "low"
    deeds = book.get(high["incident"]).incident.deeds
    assert [each.target for each in deeds] == ["/bin/known2", "/bin/nc"]
    book.file(later := access("/bin/id"), in_request(2, at=5))
    assert later["incident"] != high["incident"]


def test_many_harmless_files_do_not_hide_the_one_that_matters():
    book = Book(lambda _: None)
    book.file(first := access("/bin/sh"), in_request(1))
    for number in range(300):
        book.file(access(f"/bin/known{number}", severity="low"), in_request(1))
    book.file(last := access("/bin/nc"), in_request(1))
    incident = book.get(first["incident"]).incident
    assert incident.deeds[-1].target == "/bin/nc" and incident.left_out > 200
    assert book.changes.alerts[-1] == (incident.id, last)


@given(st.lists(st.tuples(TEXT, TEXT, st.sampled_from(["low", "high"]), st.integers(0, 3))))
def test_whatever_is_filed_is_counted_once_and_comes_back_from_the_file(tmp_path_factory, steps):
    book, path = Book(lambda _: None), tmp_path_factory.mktemp("store") / "incidents.sqlite"
    for target, service, severity, request in steps:
        tree = [TreeProcess(request, None, target, None, (target, service))]
        alert = access(target, service, severity)
        book.file(alert, in_request(request)._replace(processes=tree, command=[target]))
        assert book.get(alert["incident"]).incident.severity in ("high", severity)
    store = IncidentStore(path, pytest.fail)
    store.write({case.incident.id: to_text(case) for case in book}, book.changes.alerts, [])
    store.close()
    store = IncidentStore(path, pytest.fail)
    assert store.load() == list(book)
    for id, alert in book.changes.alerts:
        assert alert in store.alerts_of(id)
    store.close()
