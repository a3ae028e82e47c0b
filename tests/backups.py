"""Backups in one call each, under one key."""

from lowtide.admin.backups import contents, restoring

KEY = "a passphrase for the tests"


def back_up(store, path):
    return contents.back_up(store, path, KEY)


def restore(store, path, events=(), study=None, *, replace=False):
    """`events` are the withdrawals, enrolments, edits and deletions that Kafka holds."""
    log = restoring.Log([(event, store.now_ms()) for event in events])
    return restoring.restore(store, contents.Backup(str(path), KEY), study, log, replace=replace)
