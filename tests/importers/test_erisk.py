import gzip

import pytest

from lowtide.importers import ImportOptions, UnreadableFile, open_sources
from lowtide.importers.erisk import holds_answers, read_answers, read_verdicts

NEW_YEAR_MS = 1_420_070_400_000
ANSWERS = ["1"] * 15 + ["2a", "0", "0", "3", "3", "3"]


def subject(name, *text_states):
    parts = [
        f"<WRITING>\n\t<TITLE> {title} </TITLE>\n\t<DATE> {date} </DATE>\n"
        f"\t<INFO> reddit post </INFO>\n\t<TEXT> {text} </TEXT>\n</WRITING>\n"
        for date, title, text in text_states
    ]
    return f"<INDIVIDUAL>\n<ID>{name}</ID>\n{''.join(parts)}</INDIVIDUAL>\n"


def read(path):
    return [item for source in open_sources([path], ImportOptions()) for item in source.read()]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content, encoding="utf-8")
        return tmp_path / name

    return save


def test_a_post_is_its_title_and_text_and_either_may_be_empty(saved):
    text_states = [
        ("2015-01-01 00:00:03", "Café", "this &amp; that"),
        ("2015-01-01 00:00:02", "", "text"),
        ("2015-01-01 00:00:01", "title", ""),
        ("2015-01-01 00:00:00", "", ""),
    ]
    posts = read(saved(subject("s1", *text_states)))
    assert [(post.participant, post.time - NEW_YEAR_MS, post.text) for post in posts] == [
        ("s1", 3000, "Café\nthis & that"),
        ("s1", 2000, "text"),
        ("s1", 1000, "title"),
        ("s1", 0, ""),
    ]


def test_ids_survive_reordering_and_chunking_into_a_folder(saved, tmp_path):
    one, other = ("2015-01-01 00:00:00", "", "a"), ("2015-01-01 00:00:00", "", "b")
    whole = {post.id for post in read(saved(subject("s", one, one, other)))}
    saved(subject("s", other), "chunks/s_1.XML")
    saved("not XML", "chunks/._s_1.xml")
    (tmp_path / "chunks/2").mkdir()
    (tmp_path / "chunks/2/s.xml.gz").write_bytes(gzip.compress(subject("s", one, one).encode()))
    assert len(whole) == 3
    assert {post.id for post in read(tmp_path / "chunks")} == whole


def test_a_bad_date_costs_one_writing(saved):
    post, refused = read(saved(subject("s", ("2015-01-01", "", "a"), ("soon", "", "b"))))
    assert (post.text, refused.line, refused.refusal.code) == ("a", 9, "bad_time")


BOMB = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f'<!DOCTYPE x [<!ENTITY e0 "ha">{BOMB}]>{subject("&e10;")}', "entities"),
        (subject("s", ("2015-01-01", "", "a & b")), "line 7 is not well-formed"),
        (subject("s")[:-5], "not well-formed"),
        (subject(" "), "one subject"),
        ('<?xml version="1.0"?><gpx/>', "starts with `INDIVIDUAL`"),
        (subject("s", ("01/02/2015 10:00", "", "")), "could be"),
    ],
)
def test_unusable_xml_is_refused_on_opening(saved, content, cause):
    with pytest.raises(UnreadableFile, match=cause):
        open_sources([saved(content)], ImportOptions())


@pytest.mark.parametrize(
    "content",
    ["007 1\nb 0\n", "\ufeff007\t\t1\r\n\r\nb   0", 'Truth\n\nSubject;Label\n"007";1\n;\nb;0\n'],
)
def test_truth_as_people_save_it(saved, content):
    assert read_verdicts(saved(content)) == {"007": True, "b": False}
    assert not holds_answers(saved(content))


def test_questionnaires(saved):
    path = saved(f"s1 {' '.join(ANSWERS).upper()} \n")
    assert holds_answers(path)
    assert read_answers(path) == {"s1": ANSWERS}


@pytest.mark.parametrize(
    ("reader", "content", "cause"),
    [
        (read_verdicts, "", "no subject"),
        (read_verdicts, "a 2\nb 1", "line 1: expected"),
        (read_verdicts, "a 1\na 0", "line 2 contradicts"),
        (read_answers, "a " + " ".join(ANSWERS[1:]), "not 20"),
        (read_answers, "a " + " ".join(reversed(ANSWERS)), "item 6 is '2a'"),
    ],
)
def test_bad_truth_names_its_cause(saved, reader, content, cause):
    with pytest.raises(UnreadableFile, match=cause):
        reader(saved(content))
