"""Answers in words, by each route, from the cell to the label and the urgent alert."""

import json
import re
import tomllib

import msgspec
import openpyxl
import pytest

from lowtide.config import Study
from lowtide.config.labels import LabelSettings
from lowtide.events import topics
from lowtide.events.inputs import Label
from lowtide.events.legible import copies, legible_in
from lowtide.importers import ImportOptions, RefusedRow, open_sources
from lowtide.importers.aware.questionnaires import Questionnaires
from lowtide.importers.batches import Parsed
from lowtide.importers.study.redcap_records import RedcapReader
from lowtide.status.problems import UNKNOWN_ANSWERS
from tests.studies import lowtide

PHQ9 = ",".join(f"PHQ9_{number}" for number in range(1, 10))
HEADERS = [f"participant,date,{PHQ9}", f"record_id,phq9_date,{PHQ9}"]
OWN = """
[labels.instruments.Sleep]
task = "insomnia"
items = 2
least_answer = 1
greatest_answer = 5
cutoff = 6
[labels.answers.sleep]
None = 1
Nunca = 2
"I don't sleep" = 5
[labels.answers.phq9]
"Quasi ogni giorno" = 3
"""


def study_of(text=""):
    return msgspec.convert(tomllib.loads(text), Study)


@pytest.fixture
def read(tmp_path):
    def items(*lines, toml=""):
        (tmp_path / "forms.csv").write_text("\n".join(lines))
        (source,) = open_sources([tmp_path / "forms.csv"], ImportOptions(study=study_of(toml)))
        return list(source.read())

    return items


@pytest.mark.parametrize(
    ("instrument", "scale"),
    [
        ("PHQ-9", "Ningún día|Varios días|Más de la mitad de los días|Casi todos los días"),
        ("GAD-7", "NUNCA|menos de la mitad de los dias|MasDeLaMitadDeLosDias|Casi  cada\xa0día."),
        ("phq8", "Ueberhaupt nicht|An einzelnen Tagen|"
         "An mehr als der Halfte der Tage|Fast jeden Tag"),
        ("PHQ-2", "1 \u2013 Jamais|2) Plusieurs jours|3=Plus de 7 jours|4. Presque tous les jours"),
        ("PHQ-4", "Nenhuma vez (0)|Va\u0301rios dias +1|c) Uma semana ou mais|"
         "3 Quase todos os dias [3]"),
        ("CES-D", "Jamais, très rarement (moins d\u2019un jour)|Manchmal|Assez souvent (3-4 jours)|"
         "3. Most or all of the time (5\u20137 days)"),
    ],
)  # fmt: skip
def test_the_published_scales_are_read_however_they_are_typed(instrument, scale):
    assert [*map(LabelSettings().wordings(instrument).value, scale.split("|"))] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("instrument", "words"),
    [
        ("PHQ-9", "Casi nunca"),
        ("PHQ-9", "Nunca (pero ayer sí)"),
        ("PHQ-9", "Nunca; Casi todos los días"),
        ("PHQ-9", "Manchmal"),
        ("BDI-II", "Several days"),
        ("CES-D", "Ocasionalmente"),
        ("CES-D", "Some or a little of the time (12 days)"),
    ],
)
def test_other_words_are_not_guessed(instrument, words):
    assert LabelSettings().wordings(instrument).value(words) is None


def test_words_are_read_by_the_rows_instrument(read):
    rows = ["PHQ-2,Nunca,NA", "Sleep,Nunca,i don\u2019t sleep", "Sleep,None,None"]
    rows = [f"p,2026-05-31,insomnia,{row}" for row in rows]
    found = read("participant,date,task,instrument,q1,q2", *rows, toml=OWN)
    assert [label.items for label in found] == [[0, None], [2, 5], [1, 1]]


def test_a_workbook_is_read_as_a_table_is(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["participant", "date", "phq2_1", "phq2_2"])
    book.active.append(["p", "2026-05-31", "Em vários dias", "Beinahe\njeden Tag"])
    book.save(tmp_path / "forms.xlsx")
    (source,) = open_sources([tmp_path / "forms.xlsx"], ImportOptions())
    assert [label.items for label in source.read()] == [[1, 3]]


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ('[labels.answers.PHQ-9]\n"Sempre" = 4', "'Sempre' under .*PHQ-9.* from 0 to 3"),
        ('[labels.answers.PHQ-9]\n"varios dias" = 2', "cannot count 2, since those words count 1"),
        ("[labels.answers.PHQ-9]\nMai = 0\n[labels.answers.phq9]\nMAI = 1", "cannot count 1"),
        ('[labels.answers.PHQ-9]\n"1" = 0', "must be words"),
        ("[labels.answers.PHQ-99]\nMai = 0", "'PHQ-99', which the study lacks"),
    ],
)
def test_a_wrong_wording_is_refused_with_the_cause(toml, cause):
    with pytest.raises(ValueError, match=cause):
        study_of(toml)


@pytest.mark.parametrize("header", HEADERS)
def test_the_line_in_the_message_mends_the_file(read, header):
    words = 'Più della metà dei giorni, cioè "quasi sempre" ma non sempre'
    row = 'p,2026-05-31,0,"{}",0,0,0,0,0,0,Varios días'.format(words.replace('"', '""'))
    refusals = [each.refusal for each in read(header, row)]
    assert [e.items[8] for each in refusals for e in each.legible] == [1]
    line, table = re.search(
        r"(?i)`PHQ9_2`.* add (.*) = N under (\S+)", refusals[-1].reason
    ).groups()
    (label,) = read(header, row, toml=f"{table}\n{line} = 2")
    assert label.items == [0, 2, 0, 0, 0, 0, 0, 0, 1]


def test_a_row_with_a_bad_date_and_unknown_words_is_read_for_urgency(read):
    (row,) = read(HEADERS[0], "p,ayer,Boh,0,0,0,0,0,0,0,Presque tous les jours")
    assert isinstance(row, RefusedRow)
    assert [each.items for each in row.refusal.legible] == [[None, *[0] * 7, 3]]


def test_redcaps_first_code_does_not_shift_words():
    form = "instrument='Sleep'\ndate='on'\nitems=['a','b']\nfirst_code=0"
    study = study_of(f"{OWN}[[connect.redcap.questionnaires]]\n{form}")
    row = {"on": "2026-05-31", "a": "0, None", "b": "2"}
    (label,) = RedcapReader(study, study.connect.redcap).labels("p", row, 1_790_000_000_000)
    assert isinstance(label, Label)
    assert label.items == [1, 3]


@pytest.mark.parametrize(
    ("said", "value"),
    [("Varios días", 1), ("quasi ogni giorno", 3), ("tres souvent", 2), ("1.0", 0), ("-1", None)],
)
def test_the_phone_reads_the_same_words_and_only_listed_numbers(said, value):
    asked = f"instrument='PHQ-9'\nitems={[*'abcdefghi']}\nanswers={{'1'=0,'Très souvent'=2}}"
    questions = Questionnaires(study_of(f"{OWN}[[connect.aware.questionnaires]]\n{asked}"))
    fields = {"participant": "p", "time": 1, "trigger": "i", "question": "", "answer": said}
    (row,) = questions.read_row(Parsed(1, fields))
    assert (row.fields["items"][8] if isinstance(row, Parsed) else None) == value


ANSWERS = ["Boh", "Ningún día", *"000000", "Casi todos los días"]


@pytest.mark.parametrize("items", [ANSWERS, ", ".join(ANSWERS)])
@pytest.mark.parametrize("is_copied", [False, True])
def test_a_refused_message_in_words_raises_its_alert(folded, items, is_copied):
    fields = {"type": "label", "participant": "p", "instrument": "PHQ-9", "items": items}
    message, study = json.dumps(fields).encode(), folded()
    study.send_raw(topics.PARTICIPANTS, [*copies(*legible_in(message))] if is_copied else [message])
    (alert,) = study.alerts()
    assert alert.evidence.events[0].items == [None, *[0] * 7, 3]


@pytest.mark.parametrize(
    ("header", "others"),
    [(HEADERS[0], ""), (HEADERS[1], ""), (HEADERS[0], "\nq,2026-05-31" + ",Nunca" * 9)],
)
def test_replay_alerts_on_a_refused_row_and_fails_for_its_unknown_answer(tmp_path, header, others):
    (tmp_path / "forms.csv").write_text(f"{header}\np,2026-05-31,{','.join(ANSWERS)}{others}")
    result = lowtide("replay", "forms.csv", "--out", "out", cwd=tmp_path)
    assert result.returncode == 2 and UNKNOWN_ANSWERS in result.stderr
    assert ("Every row of forms.csv was refused." in result.stderr) == (not others)
    assert '"Boh" = N under [labels.answers."PHQ-9"]' in result.stdout
    (alert,) = map(json.loads, (tmp_path / "out" / "alerts.jsonl").read_text().splitlines())
    assert (alert["participant"], alert["task"]) == ("p", "self_harm")


def test_send_fails_for_a_file_of_which_no_row_is_read_but_sends_the_rest(live):
    study = live(partitions=1)
    for name, answer in (("bad.csv", "Boh"), ("good.csv", "Nunca")):
        (study.folder / name).write_text(f"{HEADERS[0]}\np,2026-05-31" + f",{answer}" * 9)
    result = lowtide("send", "bad.csv", "good.csv", cwd=study.folder, env=study.environment)
    assert result.returncode == 2 and "Every row of bad.csv was refused." in result.stderr
    assert UNKNOWN_ANSWERS in study.run("status").stdout
    assert "good.csv (labels): accepted 1 label" in result.stdout
