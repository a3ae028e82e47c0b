"""Backups and their folder, the journal of erasures, and what a restore may not bring back."""

import gzip
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from threading import Barrier

import pytest
from msgspec.structs import replace
from pandas.testing import assert_frame_equal

from lowtide.admin.accounts import COMMAND_LINE, remove_account, set_role
from lowtide.admin.archiver import DailyPass
from lowtide.admin.backups import contents, restoring
from lowtide.admin.backups.belongings import Belongings
from lowtide.admin.backups.contents import Backup, DamagedBackup
from lowtide.admin.backups.encryption import MAGIC
from lowtide.admin.backups.folder import back_up_to_folder, open_backup
from lowtide.admin.backups.journal import Recorder
from lowtide.admin.rebuild import request_rebuild
from lowtide.client import Enrolment, Post, PostDeleted, Steps, StepsSample, Withdrawal
from lowtide.config import Connections, Study, load_study
from lowtide.config.study import BackupSettings
from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.status.backups import backup_problems, backup_warnings
from lowtide.store import UnusableState, lifecycle
from lowtide.store.inbox import alerts_of
from lowtide.store.participants import ENROLMENT
from lowtide.store.posts import kept_posts
from lowtide.store.study import LostState
from lowtide.store.study.accounts import AccountStore
from lowtide.store.study.archiver import ArchiverStore
from lowtide.wording.alerts import describe_alert
from tests.backups import KEY, back_up, restore
from tests.formats.write_fixtures import FOLDER
from tests.samples import DAY, HOUR, LOW_POST, PLAIN_POST, at, offline, posts, random_events
from tests.studies import Folded
from tests.web.staff import logged, quick_account

NOW = at("2026-06-01T00:00")  # The clock of a folded study.
SAMPLES = random_events(3, ["ann", "bob"], count=10)
SAID = Post("ann", "said", NOW - HOUR, f"I am going to kill myself in Narvik. {LOW_POST}")
EDITED = replace(SAID, text="I am going to kill myself.", revised_at=NOW)


def lose_redis(study):
    study.store.redis.delete(*study.store.redis.keys(f"{study.store.prefix}:*"))


def lose_everything(study):
    shutil.rmtree(study.store.archive.location)
    lose_redis(study)
    study.log, study.starts = {topic: [] for topic in topics.INPUTS}, {}


def go_on(study):
    """Start a worker again, on a Kafka that is new if `lose_everything` has emptied it."""
    logs = study.logs() if any(study.log.values()) else {}
    logs = logs or {topic: log._replace(id="new") for topic, log in study.logs().items()}
    return study.restart(study.study, **logs).catch_up()


def steps(day):
    return Steps("ann", [StepsSample(at(f"2026-03-{day:02}T12:00"), day)])


def step_days(study):
    return study.features().xs("day", level="epoch").steps_total.dropna().tolist()


def with_folder(study, folder, **more):
    return replace(study.study, backup=BackupSettings(folder=str(folder), **more))


def to_folder(study, settings, now):
    return back_up_to_folder(Connections.local(backup_key=KEY), study.store, settings, now)[0]


def test_a_backup_needs_a_key_and_shows_nothing_without_it(folded, tmp_path):
    study, path = folded().send([SAID]), tmp_path / "backup"
    with pytest.raises(ValueError, match="set LOWTIDE_BACKUP_KEY"):
        contents.back_up(study.store, path, None)
    assert list(tmp_path.iterdir()) == []
    back_up(study.store, path)
    with pytest.raises(gzip.BadGzipFile):
        gzip.decompress(path.read_bytes())
    for key, message in ((None, "is encrypted"), (f"not {KEY}", "is not the key")):
        with pytest.raises(ValueError, match=message):
            Backup(str(path), key)


@pytest.mark.parametrize("at", [len(MAGIC), len(MAGIC) + 20, 200, -1])
def test_damage_anywhere_is_not_taken_for_a_wrong_key(folded, tmp_path, at):
    back_up(folded().send([SAID]).store, path := tmp_path / "backup")
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)
    with pytest.raises(DamagedBackup):
        Backup(str(path), KEY)


def test_two_backups_to_one_name_each_leave_a_whole_file(folded, tmp_path):
    store, both = folded().send(SAMPLES).store, Barrier(2, timeout=60)

    def write(_):
        contents.back_up(store, tmp_path / "backup", KEY, beat=both.wait)
        return Backup(str(tmp_path / "backup"), KEY).people

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(write, range(2))) == [2, 2]
    assert [path.name for path in tmp_path.iterdir()] == ["backup"]


def test_a_backup_has_the_archive_even_if_a_pass_replaces_a_file(folded, tmp_path, monkeypatch):
    study, dump = folded().send([steps(3)]).archive(), lifecycle.dump

    def dump_before_a_pass(*arguments):
        monkeypatch.undo()
        hashes = dump(*arguments)
        study.send([steps(4)]).archive()
        return hashes

    monkeypatch.setattr(lifecycle, "dump", dump_before_a_pass)
    back_up(study.store, tmp_path / "backup")
    lose_everything(study)
    restore(study.store, tmp_path / "backup")
    request_rebuild(study.store, 1)
    assert step_days(go_on(study)) == [3, 4]
    assert not any(each.archive_problem for each in study.lease.progress.values())


@pytest.mark.parametrize("is_archived", [False, True])
@pytest.mark.parametrize("later", [PostDeleted("ann", "said"), EDITED, Withdrawal("ann")])
def test_the_journal_keeps_out_what_was_erased_after_the_backup(
    folded, tmp_path, later, is_archived
):
    study = folded().send([*posts("ann", [LOW_POST] * 2), SAID, *posts("bob", [PLAIN_POST])])
    if is_archived:
        study.archive()
    back_up(study.store, tmp_path / "backup")
    assert b"Narvik" in study.dump()
    Recorder(study.send([later]).store, tmp_path).record()
    lose_everything(study)

    restore(study.store, tmp_path / "backup")
    assert b"Narvik" not in study.dump()
    go_on(study).send([SAID])  # Its file is sent again.
    assert b"Narvik" not in study.dump()
    partition = study.lease.partition
    assert all(describe_alert(each.alert) for each in alerts_of(partition, "ann"))
    kept = 0 if isinstance(later, Withdrawal) else 2
    counts = {person: score.posts for (person, _), score in study.text_scores().items()}
    assert (counts.get("ann", 0), counts["bob"], len(kept_posts(partition, "ann"))) == (
        kept,
        1,
        kept,
    )


@pytest.mark.parametrize("later", [PostDeleted("ann", "said"), EDITED])
@pytest.mark.parametrize("first", [[], posts("ann", [PLAIN_POST]), [SAID]])
def test_reading_kafka_again_publishes_no_text_that_was_taken_back(folded, tmp_path, first, later):
    study = folded().send(first)
    back_up(study.store, tmp_path / "backup")
    study.send([SAID]).send([later])
    lose_redis(study)
    restore(study.store, tmp_path / "backup", [later])
    study.restart(study.study).catch_up(batch=1)
    assert b"Narvik" not in study.dump()
    assert (EDITED.text.encode() in study.dump(outbox=False)) == (later is EDITED)
    assert study.dead_letters() == []


def test_a_narrowed_enrolment_stays_narrow_and_can_still_be_widened(folded, tmp_path):
    study = folded().send([Enrolment("ann", 1, date(2026, 3, 1)), SAID, *map(steps, (3, 4, 5))])
    back_up(study.store, tmp_path / "backup")
    study.send([Enrolment("ann", 2, date(2026, 3, 4), date(2026, 3, 4))])
    Recorder(study.store, tmp_path).record()
    lose_everything(study)
    restore(study.store, tmp_path / "backup")
    assert step_days(study) == [4]
    assert "Narvik" not in str(go_on(study).alerts())
    assert step_days(study.send([Enrolment("ann", 3, date(2026, 3, 1))])) == [3, 4, 5]


def test_an_enrolment_that_bears_only_on_the_future_outlasts_a_restore(folded, tmp_path):
    study = folded().send([Enrolment("ann", 1, date(2026, 3, 1), group="a")])
    back_up(study.store, tmp_path / "backup")
    study.send([Enrolment("ann", 2, date(2026, 3, 1), date(2026, 9, 1), group="a")])
    Recorder(study.store, tmp_path).record()
    lose_everything(study)
    restore(study.store, tmp_path / "backup")
    enrolment = ENROLMENT.of(study.store.partition(0), "ann")
    assert (enrolment.end, enrolment.group) == (date(2026, 9, 1), "a")


def test_accounts_and_later_leavers_come_from_the_archives_journal(folded, tmp_path):
    study = folded().send([SAID])
    for name in ("ada", "ray", "sam"):
        quick_account(study.store, name, "administrator")
    back_up(study.store, tmp_path / "backup")
    remove_account(study.store, "ray", COMMAND_LINE)
    set_role(study.store, "sam", "reviewer", COMMAND_LINE)
    Recorder(study.send([Withdrawal("newcomer")]).store, None).record()
    lose_redis(study)
    restore(study.store, tmp_path / "backup")
    roles = {each.name: each.role for each in AccountStore(study.store).accounts()}
    assert roles == {"ada": "administrator", "sam": "reviewer"}
    assert study.store.partition(0).withdrawn(["newcomer", "ann"]) == {"newcomer"}


def test_a_newer_snapshot_takes_the_place_of_a_backup_that_kafka_has_passed(folded, tmp_path):
    study = folded().send([steps(3)]).archive()
    back_up(study.store, tmp_path / "backup")
    study.send([steps(4)]).archive().send([steps(5)])
    lose_redis(study)
    log = restoring.Log(
        extents={(t, 0): (each.start, each.end) for t, each in study.logs().items()}
    )
    said = restoring.restore(study.store, Backup(str(tmp_path / "backup"), KEY), log=log)
    assert "newer snapshot takes its place" in " ".join(said)
    assert step_days(go_on(study)) == [3, 4, 5]
    assert "with no gap" in logged(study.store)[-1]


def test_a_copy_of_the_archive_is_a_backup_that_needs_no_key(folded, tmp_path):
    study = folded().send(SAMPLES).archive()
    shutil.copytree(study.store.archive.location, tmp_path / "copy")
    lose_everything(study)
    restoring.restore(study.store, open_backup(str(tmp_path / "copy"), None, print))
    request_rebuild(study.store, 1)
    assert_frame_equal(go_on(study).features(), offline(SAMPLES))
    assert not any(each.archive_problem for each in study.lease.progress.values())


def test_nothing_uses_a_half_restored_study(new_connections, tmp_path, monkeypatch):
    connections = new_connections()
    study = Folded(connections, Study()).send(SAMPLES).archive()
    back_up(study.store, tmp_path / "backup")
    lose_redis(study)
    with monkeypatch.context() as killing, pytest.raises(KeyboardInterrupt):
        killing.setattr(restoring, "write_partition", interrupt)
        restore(study.store, tmp_path / "backup")
    other = connections.open_store()
    for use in (
        lambda: other.register(1),
        DailyPass(connections, study.store, study.study).archive,
        lambda: back_up(other, tmp_path / "half"),
    ):
        with pytest.raises(UnusableState, match="restore has not finished"):
            use()
    restore(other, tmp_path / "backup", replace=True)
    assert_frame_equal(go_on(study).archive().features(), offline(SAMPLES))


def interrupt(*_):
    raise KeyboardInterrupt


def test_another_studys_backup_is_refused_by_redis_and_by_the_archive(folded, tmp_path):
    back_up(folded().send([SAID]).store, tmp_path / "backup")
    study = folded().send(SAMPLES).archive()
    files = study.store.archive.names()
    with pytest.raises(ValueError, match="another study than the one that Redis holds"):
        restore(study.store, tmp_path / "backup", replace=True)
    assert study.store.partition(0).roster() == ["ann", "bob"]
    lose_redis(study)
    with pytest.raises(ValueError, match="another study's archive"):
        restore(study.store, tmp_path / "backup")
    assert study.store.archive.names() == files


def test_a_study_that_never_had_a_participant_gives_way(folded, tmp_path, monkeypatch):
    """Compose begins one on an empty machine before anyone can restore."""
    monkeypatch.setattr(restoring, "_RECLAIM_S", 0)
    quick_account((study := folded().send([SAID])).store, "ada")
    back_up(study.store, tmp_path / "backup")
    quick_account((new := folded().archive()).store, "admin")
    restore(new.store, tmp_path / "backup", replace=True)
    assert [each.name for each in AccountStore(new.store).accounts()] == ["ada"]
    assert new.store.hash_key == study.store.hash_key


def test_no_new_study_begins_over_an_archive_with_a_snapshot(new_connections):
    connections = new_connections()
    study = Folded(connections, Study())
    assert study.store.archive.names() == ["study.json"]
    lose_redis(study)
    lose_redis(Folded(connections, Study()).send([SAID]).archive())
    with pytest.raises(LostState, match=f"lowtide restore {connections.archive}"):
        connections.open_store().register(1)


@pytest.mark.slow
def test_no_new_study_begins_over_topics_that_were_read_unless_by_a_rebuild(live):
    study = live(partitions=1)
    lose_redis(study)
    study.send([SAID, *posts("bob", [PLAIN_POST])])  # Senders may be ahead of the first start.
    with study.start("worker"):
        study.tracker.settle()
    study.send([PostDeleted("ann", "said")])
    published = len(study.records(*topics.ALERTS))
    lose_redis(study)
    for command in ("init", "worker"):
        assert "Redis has lost the study" in study.run(command).stderr
    assert study.run("rebuild", "--no-wait").returncode == 0
    study.store.reread_registration()
    assert kept_posts(study.store.partition(0), "ann") == {}
    assert study.store.partition(0).knows("ann")
    study.start("worker")
    study.tracker.settle()
    assert {person for person, _ in study.text_scores()} == {"bob"}
    assert len(study.records(*topics.ALERTS)) == published > 0


def test_rotation_keeps_so_many_days_and_never_deletes_the_newest(folded, tmp_path):
    study, other = folded().send([SAID]), folded()
    settings = with_folder(study, tmp_path, keep_days=3)
    others = {to_folder(other, settings, NOW), tmp_path / "mine.backup"}
    (tmp_path / "mine.backup").touch()
    written = [to_folder(study, settings, NOW + day * DAY) for day in range(5)]
    assert set(tmp_path.glob("*.backup")) - others == set(written[2:])
    with pytest.raises(ValueError, match="LOWTIDE_BACKUP_KEY"):
        back_up_to_folder(Connections.local(), study.store, settings, NOW + 30 * DAY)
    assert set(tmp_path.glob("*.backup")) == {written[-1], *others}
    assert backup_problems(study.store)[0].startswith("The last backup failed.")
    with pytest.raises(ValueError, match="several studies"):
        open_backup(str(tmp_path), KEY, print)


def test_a_mistyped_key_writes_no_backup_and_deletes_none(live, tmp_path):
    study = live(f'[backup]\nfolder = "{tmp_path}"', partitions=1)
    written = {to_folder(study, study.study, study.store.now_ms() - n * HOUR) for n in (2, 1)}
    ArchiverStore(study.store).update(backups_hold_erased=True)  # As a purge at once does.
    study.environment["LOWTIDE_BACKUP_KEY"] = other = f"{KEY}!"
    assert "is not the key of this study's backups" in study.run("backup").stderr
    assert set(tmp_path.glob("*.backup")) == written
    assert study.run("backup", "--new-key").returncode == 0
    assert open_backup(str(tmp_path), other, print).people == 0
    with pytest.raises(ValueError, match="--new-key"):
        back_up(study.store, tmp_path / "mine")


def test_a_withdrawal_reaches_a_backup_folder_that_was_away(folded, tmp_path):
    study, folder = folded().send(SAMPLES), tmp_path / "backups"
    path = to_folder(study, with_folder(study, folder), NOW)
    folder.rename(tmp_path / "away")
    folder.mkdir()  # As the place where a disk is mounted would be.
    recorder = Recorder(study.send([Withdrawal("ann")]).store, folder)
    for write in (recorder.record, lambda: to_folder(study, with_folder(study, folder), NOW + 1)):
        with pytest.raises(OSError, match="Mount their disk"):
            write()
    (tmp_path / "away").rename(folder)
    recorder.record()
    lose_everything(study)
    restore(study.store, path)
    assert study.store.partition(0).roster() == ["bob"]


def test_a_backup_without_its_journal_is_not_restored_unawares(folded, tmp_path):
    study, folder = folded().send(SAMPLES), tmp_path / "backups"
    alone = to_folder(study, with_folder(study, folder), NOW).rename(tmp_path / "alone")
    shutil.rmtree(folder)
    lose_everything(study)
    new_kafka = restoring.Log(ids=dict.fromkeys(topics.INPUTS, "new"))
    with pytest.raises(ValueError, match="No journal of erasures"):
        restoring.restore(study.store, Backup(str(alone), KEY), log=new_kafka)
    (tmp_path / "erasures").mkdir()
    said = restoring.restore(study.store, Backup(str(alone), KEY), log=new_kafka)
    assert "Withdraw them again" in said[0] and "Restored 2" in said[1]


def test_a_folder_gives_its_newest_whole_backup(folded, tmp_path):
    study, said = folded(), []
    older, newer = (to_folder(study, with_folder(study, tmp_path), NOW + n) for n in (0, HOUR))
    newer.write_bytes(newer.read_bytes()[:-1])
    assert open_backup(str(tmp_path), KEY, said.append).location == str(older)
    assert str(newer) in said[0]


def test_backups_may_not_outlast_the_purge(tmp_path):
    path = tmp_path / "study.toml"
    path.write_text('purge_after_days = 4\n[backup]\nfolder = "b"\n')
    assert (load_study(path).backup_days, load_study(path).backup.path) == (3, tmp_path / "b")
    path.write_text("[backup]\nkeep_days = 14\n")
    with pytest.raises(ValueError, match="less than purge_after_days"):
        load_study(path)


@pytest.mark.slow
def test_the_daily_pass_backs_up_and_leaves_no_backup_with_what_it_has_erased(live, tmp_path):
    study = live(f'[backup]\nfolder = "{tmp_path}/backups"', partitions=1)
    study.start("worker")
    study.send([steps(3), steps(4)])
    study.tracker.settle()
    study.send([Enrolment("ann", 1, date(2026, 3, 4))])
    keyed = Connections(**study.connections.model_dump() | {"backup_key": KEY})
    now, state = study.store.now_ms(), ArchiverStore(study.store)

    def backups_after(days, connections=keyed, **options):
        DailyPass(connections, study.store, study.study, now=now + days * DAY).run(**options)
        return len(list(tmp_path.glob("backups/*.backup")))

    assert backups_after(0, study.connections) == 0  # Without a key, the purge still goes on.
    assert state.read().purged_at == now
    assert "LOWTIDE_BACKUP_KEY" in backup_problems(study.store)[0]
    assert [backups_after(days) for days in (11, 12, 15, 16)] == [1, 2, 1, 2]
    assert backups_after(17, at_once=True) == 1
    assert backup_problems(study.store) == []
    state.update(backed_up_at=now - 2 * DAY)
    assert "overdue" in backup_problems(study.store)[0]


def test_only_a_study_with_an_archiver_is_told_that_it_has_no_backups(folded):
    store = folded().store
    assert backup_warnings(store) == []
    store.beat_as("archiver")
    assert "no backups" in backup_warnings(store)[0]


def test_a_deployment_is_handed_its_keys_and_files(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    (old / "models").mkdir(parents=True)
    shutil.copy(FOLDER / "model-v2.ss3", old / "models/low.ss3")
    (old / "study.toml").write_text(
        "[text.depression]\nmodel = 'models/low.ss3' # Ours.\n[backup]\nfolder = 'b'\n"
    )
    connections = Connections.local(study=old / "study.toml", token_key="k" * 32, aware_key="a")
    belongings = Belongings.of(connections, load_study(connections.study))
    assert belongings.hand_over(connections, new, None) is None
    shutil.rmtree(old / "models")
    (old / "study.toml").write_text("")  # As a fresh deployment has it.
    file = belongings.hand_over(Connections.local(aware_key="a"), new, tmp_path / "usb")
    assert file.read_text() == f"LOWTIDE_TOKEN_KEY={'k' * 32}\nLOWTIDE_STUDY={new}/study.toml\n"
    assert file.stat().st_mode & 0o077 == 0
    study = load_study(new / "study.toml")
    assert study.text["depression"].model == str(new / "low.ss3")
    assert (new / "low.ss3").read_bytes() == (FOLDER / "model-v2.ss3").read_bytes()
    assert study.backup.path == tmp_path / "usb"


def test_a_forwarded_post_that_was_deleted_is_not_sent_again(new_connections, tmp_path):
    study = Folded(new_connections(), Study(), partitions=2)
    away = next(p for p in "abcdef" if topics.partition_of(p, 2) == 1)
    study.send_raw(topics.POSTS, [encode(replace(SAID, participant=away))])
    assert b"Narvik" in study.dump()
    back_up(study.store, tmp_path / "backup")
    lose_redis(study)
    restore(study.store, tmp_path / "backup", [PostDeleted(away, "said")])
    assert b"Narvik" not in study.dump()
