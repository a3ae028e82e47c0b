from datetime import date

import pytest

from lowtide.admin.sending import send_sources
from lowtide.events.inputs import Enrolment
from lowtide.importers import ImportOptions, UnreadableFile, open_sources
from tests.samples import at

NOW = at("2026-06-01T00:00")
FIRST, LAST = date(2026, 2, 3), date(2026, 4, 20)
HEADER = "participant,start,end\n"
RAPIDS = "device_id,fitbit_id,empatica_id,pid,label,platform,start_date,end_date\n"


@pytest.fixture
def opened(tmp_path):
    def open_texts(*texts):
        for number, text in enumerate(texts):
            (tmp_path / f"{number}.csv").write_text(text)
        return open_sources([tmp_path], ImportOptions(now_ms=NOW))

    return open_texts


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "007,2026-02-03,2026-04-20\n007,2026-02-03,2026-04-20\n",
        "Spring\n\nSubject ID;Enrolment date;Last day\n007;03.02.2026;20.04.2026\n",
        'PID,"Name, first",From,Until,Phone\n007,Jo,2/3/2026,4/20/2026,555 0100\n',
        RAPIDS + "a;b,f,,007,Jo,ios,2026-02-03 08:00:00,2026-04-20 23:59:59\n",
    ],
)
def test_spellings_of_one_roster(opened, text):
    assert list(opened(text)[0].read()) == [Enrolment("007", NOW, FIRST, LAST)]


@pytest.mark.parametrize(
    ("columns", "cells", "sources"),
    [
        ("sources", '"Calls, posts"', ["call", "posts"]),
        ("sources", "none", []),
        ("sources", "", None),
        ("phone,Consent to posts", "no,No", ["heart_rate", "sleep", "steps"]),
    ],
)
def test_group_and_consent(opened, columns, cells, sources):
    (source,) = opened(f"participant,start,end,arm,{columns}\np,2026-02-03,,A,{cells}\n")
    assert list(source.read()) == [Enrolment("p", NOW, FIRST, None, "A", sources)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + "p,03/04/2026,", "line 2.*2026-03-04 or 2026-04-03"),
        (HEADER + "p\u200b,2026-02-03,", "hidden character"),
        (HEADER + "p,26-02-03,", "either end"),
        (HEADER + "p,2026-02-03,2026-02-30", "line 2.*2026-02-30"),
        (HEADER + "p,2026-02-03,2026-02-02", "before it starts"),
        (HEADER + "q,2026-02-03,\np,,2026-02-02", "line 3 has no start date"),
        (HEADER + "p,2026-02-03,\np,2026-02-04,", "line 2 and line 3 give 'p' different"),
        ("participant,start,left\np,2026-02-03,2026-02-04", "no `end` column"),
        ("participant,start,end,sources\np,2026-02-03,,fitbt", "no source 'fitbt'"),
        ("participant,start,posts\np,2026-02-03,no\nq,2026-02-03,", "line 3.*yes or no"),
        ("id,start,end\n1,2026-02-03 23:10,2026-02-04 07:00", "no time of day"),
    ],
)
def test_a_roster_in_doubt_is_refused_whole(opened, text, cause):
    with pytest.raises(UnreadableFile, match=cause):
        opened(text)


@pytest.mark.parametrize("other", ["id,start,end\n1,2026-01-05,", "subject,from,to\nHi,jo,al"])
def test_other_tables_in_a_folder_enrol_nobody(opened, other):
    assert len(opened(HEADER + "p,2026-02-03,", other)) == 1


def test_two_rosters_must_agree(opened):
    with pytest.raises(UnreadableFile, match=r"0\.csv enrols 'p' differently"):
        opened(HEADER + "p,2026-02-03,", HEADER + "p,2026-02-04,")


def test_a_row_with_no_dates_is_named_and_not_copied(opened):
    _, refused = opened(RAPIDS + "a,,,p,Jo,ios,2026-02-03,\nb,,,q,Al,ios,,\n")[0].read()
    assert (refused.line, refused.refusal.participant, refused.refusal.original) == (3, "q", b"")


def test_a_roster_is_applied_before_other_files_are_sent(opened):
    class Writer(list):
        def write(self, topic, key, value):
            self.append(topic)

        def flush(self):
            self.append("flush")

    screen = f"timestamp,device_id,screen_status\n{NOW},p,3\n"
    writer, sources = Writer(), opened(screen, HEADER + "p,2026-02-03,")
    list(send_sources(writer, sources, lambda: writer.append("wait"), lambda each: each.read()))
    assert writer == ["participants", "flush", "wait", "phone", "flush"]
